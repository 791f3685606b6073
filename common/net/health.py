"""gRPC's standard health service."""

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc


class Health:
    """Add it before the server starts. It says SERVING until it is told otherwise."""

    def __init__(self, server: grpc.aio.Server) -> None:
        self._servicer = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    async def stop_serving(self) -> None:
        await self._servicer.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
