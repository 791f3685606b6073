"""How the master answers a call that reads or writes its store."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import grpc

from cartwheel.common.net import rpc
from cartwheel.common.storage.object_store import reason
from cartwheel.model.errors import InvalidRequest, NoSuchJob

T = TypeVar("T")


async def answer(context: rpc.Context, work: Callable[[], T]) -> T:
    """Do blocking work in a thread, and turn its errors into the call's status."""
    try:
        return await asyncio.to_thread(work)
    except NoSuchJob as refusal:
        await context.abort(grpc.StatusCode.NOT_FOUND, str(refusal))
    except InvalidRequest as refusal:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))
    except OSError as error:
        await context.abort(grpc.StatusCode.ABORTED, f"its store failed ({reason(error)})")
