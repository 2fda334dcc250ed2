"""The GPU benchmark's PyTorch side on the CPU, and its table on made-up figures."""

import pytest
import torch

import shoal.torch
from gpu import TINY, Results
from gpu_baseline import CapturableTable, DeepFMHead, DLRMHead, SparseTable
from workloads import DENSE_COLUMNS


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_the_capturable_update_is_pytorchs_adagrad_also_where_ids_repeat():
    torch.manual_seed(0)
    start = torch.randn(50, 4)
    tables = CapturableTable(start.clone()), SparseTable(start.clone())
    for _ in range(5):
        ids, targets = torch.randint(40, (16, 3)), torch.randn(16, 3, 4)
        for table in tables:
            rows = table.look_up(ids)
            (rows - targets).square().sum().backward()
            table.update(ids, rows)
    own, reference = (table.weight.detach() - start for table in tables)
    assert reference.abs().max() > 0.01
    torch.testing.assert_close(own, reference, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("head", "twin"), [(DeepFMHead, "DeepFM"), (DLRMHead, "DLRM")])
def test_the_layers_are_shoals_apart_from_their_padding(head, twin):
    work = TINY.work
    sparse = [shoal.SparseFeat(f"C{i}", work.dim) for i in range(len(work.sizes))]
    model = getattr(shoal.torch, twin)([shoal.DenseFeat("dense", DENSE_COLUMNS)], sparse, work.hidden)

    def matrices(module):
        return sorted(
            (len(each), -(-each.shape[1] // 8)) for each in module.parameters() if each.dim() == 2 and each.numel() > 1
        )

    assert matrices(head(work)) == matrices(model)


def test_the_table_sets_shoal_against_the_best_median_and_names_failures():
    runs = {"Shoal": [9e6, 30e6, 8e6], "sparse-eager": [1e6, 1e6, 20e6], "graph": [3e6, 3e6, 3e6]}
    lines = Results("a GPU", "a CPU", {}, {"dlrm, bf16": runs}, ["it broke"]).markdown().splitlines()
    row = "| dlrm, bf16 | 9.00 (8.00 to 30.00) | 1.00 (1.00 to 20.00) |  | 3.00 (3.00 to 3.00) |  | 3.00 |"
    assert {row, "- FAILED: it broke"} <= set(lines)
