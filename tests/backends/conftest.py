import pytest

from tests.support.kernels import open_device


@pytest.fixture(scope="session")
async def device():
    """Default limits, and no optional feature."""
    device = await open_device()
    assert not device.report.features
    yield device
    device.close()


@pytest.fixture(scope="session")
async def full_device():
    device = await open_device(["f16", "subgroups", "dot4", "timestamps"])
    yield device
    device.close()


@pytest.fixture
async def spare_device():
    """For a test that breaks it."""
    device = await open_device()
    yield device
    device.close()
