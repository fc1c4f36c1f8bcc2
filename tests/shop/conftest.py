import pytest

from driving import running_shop
from scalelab_service.settings import SECTIONS


@pytest.fixture(scope="module")
def default_shop(workspace, tmp_path_factory):
    with running_shop(workspace, tmp_path_factory.mktemp("logs"), [*SECTIONS, "partner"]) as shop:
        yield shop


@pytest.fixture
def shop(default_shop):
    """The default settings, with every fault healed afterwards."""
    yield default_shop
    default_shop.fault("heal", "postgres")
    default_shop.fault("heal")
    default_shop.wait_until_whole()
