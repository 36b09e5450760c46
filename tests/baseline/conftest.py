import pytest

from tests.baseline.repository import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "my repo")
