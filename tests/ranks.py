"""Runs the command as several ranks."""

import json

from network import finish, rank_variables
from support import SHOAL


def start(network, *flags, hosts=(0, 1, 2), **options):
    """`hosts` has the host of each rank."""
    return [
        network.start(host, [SHOAL, "train", *flags], rank_variables(rank, len(hosts)), **options)
        for rank, host in enumerate(hosts)
    ]


def train(network, *flags, **options):
    results = finish(start(network, *flags, "--json", **options))
    assert [each.returncode for each in results] == [0] * len(results), [each.stderr for each in results]
    assert not any(each.stdout for each in results[1:])
    return json.loads(results[0].stdout)


def assert_all_fail(processes, message, status=1):
    for result in finish(processes, seconds=30):
        assert message in result.stderr
        assert result.returncode == status
