import gc

import pytest

from tests.common.committing import QUICK_PLACES, files_here
from tests.support.buckets import KINDS, store
from tests.support.gateway import gateway_to
from tests.support.memory_store import empty_bucket


@pytest.fixture(scope="module", autouse=True)
def _no_earlier_garbage():
    """A result that is freed late would delete its files amid a test that counts such steps."""
    gc.collect()


@pytest.fixture(params=[*QUICK_PLACES, *(store(name, marks=[pytest.mark.soak]) for name in KINDS)])
def place(request, new_bucket):
    """Return where committers that race or die put outputs, and a function that gives its files.

    An emulator takes the same steps as the store in memory, and a request for each. So it is
    left to `soak`, unless a test names it.
    """
    if request.param in KINDS:
        bucket = new_bucket(request.param)
        return bucket.url, bucket.contents
    return empty_bucket() if request.param == "memory" else (".", files_here)


@pytest.fixture
def gateway(bucket, monkeypatch):
    """Put a gateway between this process's jobs and the bucket."""
    with gateway_to(bucket.port) as gateway:
        for name, value in bucket.environment(gateway.server_port).items():
            monkeypatch.setenv(name, value)
        yield gateway
