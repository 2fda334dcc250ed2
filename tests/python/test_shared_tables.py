"""Columns that share an `nn.Embedding` of a user's module have one numbering."""

import pandas as pd
import pytest
import torch
from torch import nn

import shoal
from modules import Net, make_history_frame, make_trainer
from shoal.preprocessing import DataLoader

OPTIONS = {"multi_columns": {"hist_item": 4}, "sparse_columns": "item", "feature_columns": ["item", "hist_item"]}


class Matching(nn.Module):
    """Scores an item by its likeness to the earlier ones, which it can learn only if both are numbered alike."""

    def __init__(self, rows=8, padding_idx=0):
        super().__init__()
        self.items = nn.Embedding(rows, 16, padding_idx=padding_idx)
        self.bias = nn.Parameter(torch.zeros(()))
        self.calls = 0

    def forward(self, item, hist_item):
        self.calls += 1
        return (self.items(hist_item).sum(1) * self.items(item)).mean(1) + self.bias


def indices_of(module, frame, options=OPTIONS):
    trainer = make_trainer(module, frame, dataset_options=options, shuffle=False, batch_size=len(frame))
    inputs, _ = next(trainer.batches())
    return inputs["item"].tolist(), inputs["hist_item"].tolist()


def few_rows(items, histories):
    return pd.DataFrame({"item": items, "hist_item": histories, "click": [0, 1, 1]})


def test_sharing_is_found_in_the_module_and_kept_with_the_model():
    data = {"train": make_history_frame(), "validation": make_history_frame(300, seed=1)}
    module = Matching()
    results = make_trainer(module, data, dataset_options=OPTIONS, optimizer_args={"lr": 0.05}, out="run").run()
    assert results.best["valid_auc"] > 0.85
    assert module.calls == 0
    new = pd.DataFrame({"item": ["i1", "i4", "new"], "hist_item": [["i4", "i1"], [], ["new"]]})
    inputs = shoal.load("run", Matching).to_tensors(new)
    one, four, unseen = inputs["item"].tolist()
    assert inputs["hist_item"].tolist() == [[four, one, 0, 0], [0, 0, 0, 0], [unseen, 0, 0, 0]]
    assert (min(one, four) > 0, unseen) == (True, 7)


@pytest.mark.parametrize(
    ("items", "histories", "expected"),
    [
        ("bac", [["c", "d"], [], ["b"]], ([1, 2, 3], [[3, 4, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]])),
        # Numbers keep their values.
        ([5, 2, 1], [[1, 3], [], [5]], ([5, 2, 1], [[1, 3, 0, 0], [0, 0, 0, 0], [5, 0, 0, 0]])),
        # The id 0 makes way for the padding, unless the lists are padded with it.
        ([0, 2, 1], [[1, 0], [], [2]], ([6, 2, 1], [[1, 6, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0]])),
        ([3, 2, 1], [[1, 2, 0], [0, 0, 0], [2, 0, 0]], ([3, 2, 1], [[1, 2, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0]])),
        ([90, 70, 80], [[80, 70], [0, 0], [90, 0]], ([1, 2, 3], [[3, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]])),
    ],
)
def test_no_id_gets_the_index_of_the_padding(items, histories, expected):
    assert indices_of(Matching(), few_rows(list(items), histories)) == expected


def test_sharing_can_be_declared_for_a_module_that_hides_it():
    class Hiding(Matching):
        def forward(self, item, hist_item):
            return (self.items.weight[hist_item].sum(1) * self.items.weight[item]).mean(1)

    frame = few_rows(list("bac"), [["c", "a"], ["a"], ["b"]])
    expected = ([0, 1, 2], [[2, 1, 3, 3], [1, 3, 3, 3], [0, 3, 3, 3]])
    assert indices_of(Hiding(), frame, {**OPTIONS, "shared_columns": ["item", "hist_item"]}) == expected
    module = Hiding()
    module.features = [shoal.SparseFeat("item", 4, 4), shoal.SparseFeat("hist_item", max_ids=4, embedding_name="item")]
    assert indices_of(module, frame, {}) == expected
    module.features[0] = shoal.SparseFeat("item", 4, 2)
    with pytest.raises(shoal.InputError, match="share a table of 2 rows, but have 3 distinct ids"):
        indices_of(module, frame, {})


def test_new_ids_get_the_same_free_row_in_both_columns():
    module = Matching()
    first = few_rows(list("bac"), [["c"], ["a", "b"], []])
    before = make_trainer(module, first, dataset_options=OPTIONS).run().model.to_tensors(first)
    second = few_rows(list("dea"), [["e"], ["a", "d"], []])
    model = make_trainer(module, second).run().model
    torch.testing.assert_close(model.to_tensors(first), before)
    inputs = model.to_tensors(second)
    d, e, a = inputs["item"].tolist()
    assert ({d, e}, inputs["hist_item"].tolist()) == ({4, 5}, [[e, 0, 0, 0], [a, d, 0, 0], [0, 0, 0, 0]])


def test_columns_keep_their_own_numbering_if_the_table_is_too_small_for_one():
    frame = few_rows(list("abc"), list("def"))
    assert indices_of(Matching(4), frame, {}) == ([0, 1, 2], [0, 1, 2])
    assert indices_of(Matching(7), frame, {}) == ([0, 1, 2], [3, 4, 5])


def test_a_list_keeps_its_padding_in_a_table_that_is_too_small_for_one_numbering():
    with pytest.warns(shoal.ShoalWarning, match="different ids share a row. Make the table larger"):
        indices = indices_of(Matching(5), few_rows(list("abc"), [["d", "e"], [], ["f"]]))
    assert indices == ([1, 2, 3], [[1, 2, 0, 0], [0, 0, 0, 0], [3, 0, 0, 0]])


def test_two_numberings_in_one_table_cause_a_warning():
    frame = few_rows(list("abc"), list("def"))
    loader = DataLoader(frame).set_sparse_features(["item", "hist_item"]).set_label_column("click")
    with pytest.warns(shoal.ShoalWarning, match="share a table of the module, but each is numbered by itself"):
        next(make_trainer(Matching(), loader.split(1)).batches())
    with pytest.warns(shoal.ShoalWarning, match="0 is both an id of .* and the module's index for padding"):
        indices_of(Matching(3), few_rows([0, 1, 2], [[0], [1, 2], []]))


@pytest.mark.parametrize(
    ("rows", "line"), [(21, "one numbering for user, item_id"), (13, "each is numbered by itself")]
)
def test_the_run_says_how_the_columns_of_tied_weights_are_numbered(rows, line, capfd):
    module = Net()
    module.user, module.item = nn.Embedding(rows, 3), nn.Embedding(rows, 3)
    module.item.weight = module.user.weight
    make_trainer(module, epochs=1, verbose=True).run()
    assert line in "".join(capfd.readouterr())
