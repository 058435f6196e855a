import pytest

from tests.support.format_fixtures import write_lerobot_dataset


@pytest.fixture(scope="session")
def lerobot_dataset(tmp_path_factory):
    """A LeRobot dataset that tests must not modify."""
    return write_lerobot_dataset(tmp_path_factory.mktemp("lerobot"))
