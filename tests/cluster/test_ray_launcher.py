"""The Ray launcher's deadlines, with stand-ins for the cluster."""

import time

import pytest

from shoal import _core
from shoal._common.reporting import Reporter
from shoal._common.resources import Cluster


def test_a_second_try_to_start_may_wait_for_room_longer_than_the_timeout(monkeypatch):
    import ray

    from shoal._runtime.launchers.ray.launcher import RayLauncher

    class FoundRoomError(Exception):
        """Ends the start once the wait is over."""

    def lose_node(*arguments):
        monkeypatch.setattr(launcher._placement, "reserve", wait_for_room)
        raise ray.exceptions.RayError("a node has gone")

    def wait_for_room(least, most, reporter, check):
        end = time.monotonic() + 1.5 * options.timeout
        while time.monotonic() < end:
            check()
            time.sleep(0.01)
        raise FoundRoomError

    options = _core.TrainOptions()
    options.timeout = 2
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    launcher = RayLauncher(Cluster(None, is_own=False), options, use_gpu=False)
    monkeypatch.setattr(launcher._placement, "reserve", lose_node)
    with pytest.raises(FoundRoomError):
        launcher.start(1, 1, Reporter(verbose=False), lambda: None)
