import pytest

from tests.serve.support import Upstream


@pytest.fixture
def upstream(tmp_path):
    return Upstream(tmp_path / "upstream")
