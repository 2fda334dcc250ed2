"""Endpoints at which there is no Ray."""

import socket
import time

import pytest

import shoal
from ray_support import tolerant
from support import command

pytestmark = tolerant


@pytest.mark.parametrize("endpoint", ["ray://127.0.0.1:10001", "127.0.0.1:6379", "ray://10.9.9.9", "auto"])
def test_an_endpoint_where_nothing_listens_says_what_to_check(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    began_at = time.monotonic()
    with pytest.raises(shoal.ResourceError, match=r"(?s)cannot reach Ray at .*ray status.*firewall"):
        shoal.environ_validate(cluster_endpoint=endpoint)
    assert time.monotonic() < began_at + 30


def test_an_endpoint_that_is_silent_is_given_up_on(monkeypatch):
    monkeypatch.setattr("shoal._runtime.launchers.ray.connection._PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(shoal.ResourceError, match="no answer came"):
        shoal.environ_validate(cluster_endpoint=f"ray://127.0.0.1:{server.getsockname()[1]}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cluster_endpoint": "head"}, "must be"),
        ({"cluster_endpoint": "http://127.0.0.1:8265"}, "must be"),
        ({"cluster_endpoint": 6379}, "must be"),
        ({"backend": "rey"}, "Did you mean 'ray'"),
        ({"backend": "local", "cluster_endpoint": "auto"}, "cannot be used"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        shoal.environ_validate(**arguments)


def test_the_command_says_what_it_lacks(clicks, monkeypatch):
    monkeypatch.setenv("SHOAL_PYTHON", "absent-python")
    assert "cannot start absent-python" in command("train", clicks, "--cluster", "auto", status=1).stderr
