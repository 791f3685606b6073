import pytest

from tests.common.committing import files_here
from tests.support.memory_store import empty_bucket


@pytest.fixture(params=["disk", "memory", pytest.param("s3", marks=pytest.mark.failover)])
def place(request):
    """Return where committers that race or die put outputs, and a function that gives its files."""
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return bucket.url, bucket.contents
    return empty_bucket() if request.param == "memory" else (".", files_here)
