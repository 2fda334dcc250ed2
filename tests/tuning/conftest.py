import os

import pytest

from processes import children


@pytest.fixture(autouse=True)
def _leaves_no_process():
    before = set(children(os.getpid()))
    yield
    assert set(children(os.getpid())) <= before
