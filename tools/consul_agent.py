"""A Consul agent for development: in memory, on loopback only, and silent towards the internet."""

import os
import socket
import sys
from contextlib import ExitStack

from tools.consul_install import ensure_consul


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


def agent_command(http_port: int) -> list[str]:
    gossip, server = [port for port in free_ports(3) if port != http_port][:2]
    return [
        *(str(ensure_consul()), "agent", "-dev", "-log-level=warn", "-node=cartwheel-dev"),
        *("-bind=127.0.0.1", "-client=127.0.0.1", f"-http-port={http_port}"),
        *(f"-serf-lan-port={gossip}", f"-server-port={server}"),
        *("-serf-wan-port=-1", "-dns-port=-1", "-grpc-port=-1"),
        *("-hcl=disable_update_check = true", "-hcl=connect { enabled = false }"),
    ]


if __name__ == "__main__":
    command = agent_command(int(sys.argv[1]))
    os.execv(command[0], command)
