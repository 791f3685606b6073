"""What operators watch: status, metrics, health and logs."""

import json

import requests
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

import cartwheel
from cartwheel.common.discovery.consul import Consul
from cartwheel.common.net import rpc
from cartwheel.common.net.tls import load_key
from cartwheel.model.limits import Policy
from tests.support.commands import invoke
from tests.support.jobs import WORDCOUNT
from tools.consul_agent import free_ports


def metrics_at(port):
    with requests.Session() as session:
        session.trust_env = False
        families = text_string_to_metric_families(
            session.get(f"http://127.0.0.1:{port}/metrics").text
        )
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def is_serving(member):
    with rpc.channel(member.address, load_key(), Policy()) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(), timeout=30
        )
    return answer.status == answer.SERVING


def test_a_cluster_tells_how_it_is(cluster, write):
    ports = free_ports(2)
    cluster.start_consul()
    master = cluster.start_master(f"--metrics={ports[0]}")
    worker = cluster.start_worker(f"--metrics={ports[1]}")
    cluster.wait_for_workers(1)
    cluster.start_master().says("standing by")
    job = cartwheel.submit(WORDCOUNT, write("text", "a"), cluster=cluster.url, name="a\nb").job_id

    assert metrics_at(ports[0]).items() >= {
        ("cartwheel_master_leader",): 1,
        ("cartwheel_master_jobs_ended_total", "succeeded"): 1,
        ("cartwheel_master_attempts_ended_total", "won"): 3,
        ("cartwheel_master_slots", "free"): 1,
    }.items()  # fmt: skip
    assert metrics_at(ports[1])["cartwheel_worker_attempts_ended_total", "won"] == 3

    members = [
        *Consul(cluster.address, Policy()).members("master"),
        *Consul(cluster.address, Policy()).members("worker"),
    ]
    assert sorted((bool(m.epoch), is_serving(m)) for m in members) == [
        (False, False),
        (False, True),
        (True, True),
    ]

    lines = [
        json.loads(line)
        for daemon in (master, worker)
        for line in daemon.log.read_text().splitlines()
    ]
    assert [line["attempt"] for line in lines if line.get("job") == job and "attempt" in line] == [
        "driver-a1",
        "s0-t0-a1",
        "s1-t0-a1",
    ]

    status = ["status", f"--cluster={cluster.url}"]
    (found,) = json.loads(invoke(*status, "--json").stdout)["workers"]
    assert found["health"] == "healthy"
    assert found["slots"] == 1
    assert found["disk_free"] > 0
    assert f"{found['name']}  healthy  0 of 1" in invoke(*status).stdout
