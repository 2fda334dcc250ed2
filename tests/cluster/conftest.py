import pytest

import shoal
from network import can_make_hosts


@pytest.fixture(autouse=True, scope="module")
def _private():
    if not can_make_hosts():
        pytest.skip("only root can make the network namespace in which Ray and the S3 server run")
    yield
    shoal.environ_validate()
