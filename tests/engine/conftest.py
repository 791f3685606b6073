import pytest

from cartwheel.engine.kernel import native, twin


@pytest.fixture(params=[native, twin], ids=["native", "twin"])
def kernel(request):
    return request.param
