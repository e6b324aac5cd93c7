import pytest


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(params=["legacy", "auto", "2026-07-28"])
def mode(request):
    return request.param
