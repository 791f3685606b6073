"""The call that moves runs and parts off a worker.

It takes a FetchRequest, and streams a FetchHeader and then the slices end to end, cut into chunks
without regard to where they meet. Chunks are bare bytes, which no .proto can declare. Wrapping
them would copy each five times more, and add a third to the cost of a transfer.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import grpc

from cartwheel.common.net import rpc
from cartwheel.model.limits import LIMITS
from cartwheel.proto.worker_pb2 import FetchHeader, FetchRequest

# The size of an output that is missing or damaged
UNREADABLE = -1

_SERVICE = "cartwheel.Runs"
_METHOD = "Fetch"


def add_fetch_to_server(
    answer: Callable[[FetchRequest, rpc.Context], Awaitable[None]], server: grpc.aio.Server
) -> None:
    handler: grpc.RpcMethodHandler[FetchRequest, bytes]
    handler = grpc.unary_stream_rpc_method_handler(answer, FetchRequest.FromString)
    service = grpc.method_handlers_generic_handler(_SERVICE, {_METHOD: handler})
    server.add_generic_rpc_handlers([service])


@asynccontextmanager
async def fetching(
    channel: grpc.aio.Channel, request: FetchRequest
) -> AsyncIterator[tuple[FetchHeader, AsyncIterator[bytes]]]:
    method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes]
    method = channel.unary_stream(f"/{_SERVICE}/{_METHOD}")
    call = method(request.SerializeToString())
    try:
        replies = rpc.replies(call, silence_s=LIMITS.transfer_s)
        yield FetchHeader.FromString(await anext(replies, b"")), replies
    finally:
        call.cancel()
