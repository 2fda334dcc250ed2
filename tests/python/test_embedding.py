import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from modules import assert_same_weights, make_frame, make_trainer, plain_loop
from shoal.torch import Embedding, EmbeddingBag


class TwoUses(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.table = Embedding(3, init_bound=0.5, **options)
        self.bags = EmbeddingBag(3, mode="sum", **options)
        self.out = nn.Linear(8, 1)

    def forward(self, dense, keys):
        product = self.table(keys[:, 0]) * self.table(keys[:, 1])
        return self.out(torch.cat([dense, product.relu_(), self.bags(keys)], 1))


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        (torch.optim.SGD, torch.optim.SGD, {"lr": 0.1}),
        (torch.optim.Adagrad, torch.optim.Adagrad, {"lr": 0.1}),
        (torch.optim.Adam, torch.optim.SparseAdam, {"lr": 0.1, "eps": 1e-20}),
    ],
)
def test_in_a_plain_loop_it_learns_as_pytorchs_sparse_embedding_does(ours, theirs, arguments):
    table = Embedding(5, optimizer=ours, optimizer_args=arguments, init_bound=1)
    everyone = torch.arange(30)
    reference = nn.Embedding.from_pretrained(table(everyone).detach(), freeze=False, sparse=True)
    optimizer = theirs(reference.parameters(), **arguments)
    with torch.sparse.check_sparse_tensor_invariants():
        for ids in torch.randint(30, (20, 4, 2)):
            optimizer.zero_grad()
            for layer in (table, reference):
                (layer(ids).sum(1) * layer(ids[:, 0] // 2)).sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(table(everyone), reference(everyone), atol=1e-4, rtol=0)


def test_any_integer_is_an_id_and_only_training_adds_rows():
    table = Embedding(2)
    ids = torch.tensor([0, -1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)])
    table(ids).sum().backward()
    assert table.state_dict()["ids"].tolist() == sorted(ids.tolist())
    assert len(table(ids).unique(dim=0)) == 6
    assert table.eval()(torch.tensor([5])).tolist() == [[0, 0]]
    assert table(torch.zeros(0, 3, dtype=torch.int32)).shape == (0, 3, 2)
    assert table.num_rows == 6
    with pytest.raises(shoal.InputError, match="ids must be integers"):
        table(torch.tensor([1.0]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_pool_and_learn_as_pytorchs_do(mode):
    bags = EmbeddingBag(3, mode=mode, optimizer="sgd", lr=1, init_bound=1)
    singles = torch.arange(6)[:, None]
    reference = nn.EmbeddingBag.from_pretrained(bags(singles).detach(), freeze=False, mode=mode)
    arguments = torch.tensor([1, 2, 2, 5, 0]), torch.tensor([0, 3, 3]), torch.rand(5) if mode == "sum" else None
    outputs = [layer(*arguments) for layer in (bags, reference)]
    torch.testing.assert_close(*outputs)
    torch.autograd.backward([output.square().sum() for output in outputs])
    torch.testing.assert_close(bags(singles), reference.weight - reference.weight.grad)


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
def test_workers_share_it_and_end_as_a_plain_loop_does(workers, optimizer):
    module = TwoUses(optimizer=optimizer)
    reference = copy.deepcopy(module)
    trainer = make_trainer(module, make_frame(193), num_workers=workers)
    trainer.run()
    plain_loop(reference, trainer, [torch.optim.Adam(reference.parameters())])
    assert module.table.num_rows == 20
    assert_same_weights(module, reference)


def test_the_best_rows_are_kept_saved_and_copied():
    valid = make_frame(seed=1)
    results = make_trainer(TwoUses(lr=1), {"train": make_frame(), "validation": valid}, epochs=12, num_workers=2).run()
    assert results.best["epoch"] < 12
    assert results.model.evaluate(valid)["logloss"] == pytest.approx(results.best["valid_logloss"], abs=1e-6)
    results.model.save("model")
    np.testing.assert_array_equal(shoal.load("model", TwoUses).predict(valid), results.model.predict(valid))
    module = results.model.to_torch()
    assert_same_weights(pickle.loads(pickle.dumps(module)), module, tolerance=0)


def test_a_second_run_goes_on_from_the_first():
    class OnlyTable(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = EmbeddingBag(1, mode="sum")

        def forward(self, keys):
            return self.table(keys)

    trainer = make_trainer(OnlyTable(), epochs=1, num_workers=2)
    first, second = (trainer.run().history[0]["train_loss"] for _ in range(2))
    assert second < first - 0.03


def test_it_learns_neither_in_eval_mode_nor_when_frozen():
    module = TwoUses()
    model = make_trainer(module).run().model
    before = copy.deepcopy(module)
    module(**model.to_tensors(make_frame())).sum().backward()
    assert_same_weights(module, before, tolerance=0)
    module.table.requires_grad_(False)
    make_trainer(module, num_workers=2).run()
    assert_same_weights(module.table, before.table, tolerance=0)
    assert not torch.equal(module.bags.state_dict()["weight"], before.bags.state_dict()["weight"])
