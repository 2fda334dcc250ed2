"""The benchmark's MMoE and DIN in tuned PyTorch compute what Shoal's do."""

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from histories import MOST_ITEMS, generated
from ranker_peers import SIZES, PackedDIN, TunedDIN, TunedMMoE, torch_batch
from workloads import DENSE_COLUMNS, SPARSE_NAMES


def with_weights_of(twin, tuned):
    """Both have their linear layers in one order, but for the twin's heads. Its output bias is 0."""
    names = [name for name, each in twin.named_modules() if isinstance(each, nn.Linear)]
    names.sort(key=lambda name: name.split(".")[1] if name.startswith(("towers", "heads")) else "")
    layers = [each for each in tuned.modules() if isinstance(each, nn.Linear)]
    for layer, own in zip(layers, map(twin.get_submodule, names), strict=True):
        layer.weight, layer.bias = own.weight, own.bias
    twin.table = tuned.table
    nn.init.normal_(tuned.table.weight)
    return tuned


def test_the_tuned_mmoe_is_shoals():
    sparse = [shoal.SparseFeat(name, SIZES.dim) for name in SPARSE_NAMES]
    twin = shoal.torch.MMoE([shoal.DenseFeat("dense", DENSE_COLUMNS)], sparse, task=["binary", "binary"])
    tuned = with_weights_of(twin, TunedMMoE(100, is_sparse=True))
    ids, dense = torch.randint(100, (8, len(sparse))), torch.randn(8, DENSE_COLUMNS)
    torch.testing.assert_close(tuned(ids, dense), twin.logits(dense, ids))


@pytest.mark.parametrize(("name", "kind"), [("din", TunedDIN), ("packed din", PackedDIN)])
def test_the_tuned_din_is_shoals(name, kind):
    history = shoal.SparseFeat("history", SIZES.dim, max_ids=MOST_ITEMS, embedding_name="item")
    twin = shoal.torch.DIN([], [shoal.SparseFeat("user", SIZES.dim), shoal.SparseFeat("item", SIZES.dim), history])
    tuned = with_weights_of(twin, kind(100, is_sparse=True))
    rows, sizes = generated(8, users=50, items=49)._asdict(), np.array([50, 50])
    expected = twin.logits(torch.zeros(8, 0), torch_batch("din", rows, sizes)[0])
    torch.testing.assert_close(tuned(*torch_batch(name, rows, sizes)[:2]), expected[:, 0])
