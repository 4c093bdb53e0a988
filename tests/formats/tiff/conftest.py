import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.tif"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tif"
