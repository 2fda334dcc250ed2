"""A prepared loader reaches the tensors of a batch in any container, and keeps the container's type."""

import collections
import dataclasses
import types
from collections.abc import Mapping

import pytest
import torch
from transformers import BatchEncoding

import shoal
from shoal import train
from shoal._common.worker import this_worker

Pair = collections.namedtuple("Pair", ["x", "note"])


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    x: torch.Tensor
    note: str = dataclasses.field(default="kept", init=False)


class ReadOnly(Mapping):
    """Its constructor takes no dict."""

    def __init__(self, name, value):
        self._entries = {name: value}

    def __getitem__(self, key):
        return self._entries[key]

    def __iter__(self):
        return iter(self._entries)

    def __len__(self):
        return len(self._entries)


class WithAttributes(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


# For each kind: what wraps a tensor in it, and what finds the tensor again.
CONTAINERS = {
    "UserDict": (lambda x: collections.UserDict(x=x), lambda batch: batch["x"]),
    "BatchEncoding": (lambda x: BatchEncoding({"x": x}), lambda batch: batch.x),
    "OrderedDict": (lambda x: collections.OrderedDict(x=x), lambda batch: batch["x"]),
    "defaultdict": (lambda x: collections.defaultdict(list, x=x), lambda batch: batch["absent"] or batch["x"]),
    "ChainMap": (lambda x: collections.ChainMap({}, {"x": x}), lambda batch: batch["x"]),
    "mappingproxy": (lambda x: types.MappingProxyType({"x": x}), lambda batch: batch["x"]),
    "own mapping": (lambda x: ReadOnly("x", x), lambda batch: batch["x"]),
    "dict with attributes": (lambda x: WithAttributes(x=x), lambda batch: batch.x),
    "named tuple": (lambda x: Pair(x, "kept"), lambda batch: batch.x),
    "dataclass": (Record, lambda batch: batch.x),
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda batch: batch.x),
    "deque": (lambda x: collections.deque([x]), lambda batch: batch[0]),
    "nested": (lambda x: [collections.UserDict(a=(Record(x),))], lambda batch: batch[0]["a"][0].x),
}


def in_workers(function, workers):
    scaling = shoal.ScalingConfig(num_workers=workers)
    return shoal.TorchTrainer(function, scaling_config=scaling, verbose=False).fit().values


@pytest.fixture(scope="module")
def moved():
    """For each kind: whether the type is kept, and the devices of the moved tensor and of the given one."""

    def move_all():
        # PyTorch's meta device stands in for a GPU.
        this_worker("the test runs").device = "meta"
        found = {}
        for name, (wrap, find) in CONTAINERS.items():
            given = wrap(torch.ones(2))
            [batch] = train.prepare_data_loader(torch.utils.data.DataLoader([0], collate_fn=lambda _, b=given: b))
            found[name] = type(batch) is type(given), find(batch).device.type, find(given).device.type
        return found

    return in_workers(move_all, 1)[0]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_batch_is_moved_in_a_copy_of_its_container(moved, kind):
    assert moved[kind] == (True, "meta", "cpu")


def test_a_worker_without_a_row_gets_an_empty_batch_in_any_container():
    def rows():
        loaders = {
            name: torch.utils.data.DataLoader([1.0], collate_fn=lambda rows, wrap=wrap: wrap(torch.tensor(rows)))
            for name, (wrap, _) in CONTAINERS.items()
        }
        return {name: len(CONTAINERS[name][1](*train.prepare_data_loader(each))) for name, each in loaders.items()}

    assert in_workers(rows, 2) == [dict.fromkeys(CONTAINERS, 1), dict.fromkeys(CONTAINERS, 0)]
