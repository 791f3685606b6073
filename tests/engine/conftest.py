import pytest

from cartwheel.engine.kernel import native, reference


@pytest.fixture(params=[native, reference], ids=["native", "reference"])
def kernel(request):
    return request.param
