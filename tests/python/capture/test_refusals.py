"""Capturing never changes a model silently. It names what it cannot take, and says what will differ."""

import inspect
import random
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shoal
from modules import Net, assert_same_weights, make_trainer
from shoal.model import ctr
from shoal.optimizer import OptimizerStack

SGD = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.1}}


class Around(Net):
    """Passes the module and its output through a function."""

    def __init__(self, function):
        super().__init__()
        self.function, self.recurrent, self.kernel = function, nn.GRU(1, 1), nn.Conv1d(1, 1, 3, padding=1)
        self.register_buffer("calls", torch.zeros(1))
        self.gate, self.steps = nn.Parameter(torch.zeros(1)), 0

    def forward(self, dense, user, item_id):
        return self.function(self, super().forward(dense, user, item_id))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x * 1

    @staticmethod
    def backward(_, gradient):
        return -gradient


def count_step(net):
    net.steps += 1
    return net.steps


AT_A_LINE = {
    "the data decides a branch": lambda net, x: x if x.flatten()[0] > 0 else -x,
    "the data decides a branch or a Python number": lambda net, x: x * x.tolist()[0][0],
    "it combines the values of different rows": lambda net, x: x - x.mean(),
    "the engine lacks the operator aten.cumsum": lambda net, x: x.cumsum(1),
    "the data decides which values it selects": lambda net, x: x[x > 0].sum() + x,
    "it has a recurrent layer": lambda net, x: net.recurrent(x[None])[0][0],
    "it has a convolution": lambda net, x: net.kernel(x[:, None])[:, 0],
    "it draws random numbers other than those of plain dropout": lambda net, x: x + torch.randn_like(x),
    "it changes calls": lambda net, x: x + net.calls.add_(1),
    "it converts values to torch.bfloat16": lambda net, x: x.bfloat16().float(),
    "it calls other functions in eval mode": lambda net, x: x if net.training else x.clamp(-50, 50),
    "a trial call raised ZeroDivisionError": lambda net, x: x * (1 // (len(x) != 127)),
}
FOUND_BY_COMPARING = {
    "the graph's outputs differ from its own by .* in training": lambda net, x: x * len(x),
    "the graph's outputs differ from its own by .* in eval mode": lambda net, x: x if net.training else x + 1,
    "the graph's gradient of user.weight differs": lambda net, x: Reversed.apply(x),
    "it does not treat all rows alike": lambda net, x: x * torch.arange(len(x))[:, None],
    "the graph's outputs differ": lambda net, x: x.flip(0),
    "it draws random numbers from Python or NumPy": lambda net, x: x if random.random() < 0.999 else -x,
    "each call changes its attribute steps": lambda net, x: x * (1 if count_step(net) < 100 else 2),
    "user.weight is both a table that ids look up and the weights": lambda net, x: x * net.user.weight[1, 0],
    "the graph's gradient of .* differs": lambda net, x: Reversed.apply(x) * net.gate,
}


@pytest.mark.parametrize("reason", AT_A_LINE)
def test_what_the_engine_cannot_take_is_named_with_the_users_line(reason):
    line = inspect.getsourcelines(AT_A_LINE[reason])[1]
    expected = f"Around cannot be captured, because {re.escape(reason)}.*, at {re.escape(__file__)}:{line}: .*lambda"
    with pytest.raises(shoal.InputError, match=expected):
        make_trainer(Around(AT_A_LINE[reason]), compile=True, **SGD).run()


@pytest.mark.parametrize("reason", FOUND_BY_COMPARING)
def test_what_a_trace_gets_wrong_is_found_and_leaves_the_module_as_it_was(reason):
    module = Around(FOUND_BY_COMPARING[reason])
    before = {name: each.clone() for name, each in module.state_dict().items()}
    with pytest.raises(shoal.InputError, match=f"because {reason}"):
        make_trainer(module, compile=True, **SGD).run()
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)


def focal_loss(logits, labels):
    return F.binary_cross_entropy_with_logits(logits, labels) ** 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss_fn": focal_loss}, f"the engine lacks .*focal_loss.*, at .*:{focal_loss.__code__.co_firstlineno}"),
        ({"loss_fn": nn.BCEWithLogitsLoss(pos_weight=torch.tensor(3.0))}, "the engine lacks .*BCEWithLogitsLoss"),
        ({"loss_fn": None}, "its loss needs probabilities"),
        ({"optimizer": torch.optim.RMSprop}, "the engine lacks .*RMSprop"),
        ({"optimizer_args": {"amsgrad": True}}, "the engine lacks .*amsgrad"),
        ({"optimizer": OptimizerStack({"cls": torch.optim.SGD, "model_key": "layers"})}, "lacks an OptimizerStack"),
        ({"scheduler": torch.optim.lr_scheduler.ConstantLR}, "lacks PyTorch's schedulers"),
        ({"use_gpu": True}, "a captured module trains only on CPUs"),
        ({"compile": "yes"}, "compile must be True, False or \"auto\", but is 'yes'"),
    ],
)
def test_an_argument_that_the_engine_cannot_follow_is_named(arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        make_trainer(Net, **{"compile": True, **arguments}).run()


def test_a_built_in_model_must_then_train_in_the_engine():
    assert "fm" in repr(make_trainer(ctr.FM, compile=True, loss_fn=None).run().model)
    with pytest.raises(shoal.InputError, match=r"compile=True is for training in the engine, which lacks .*RMSprop"):
        make_trainer(ctr.FM, compile=True, loss_fn=None, optimizer=torch.optim.RMSprop).run()


@pytest.mark.parametrize("function", [lambda net, x: x.cumsum(1), lambda net, x: x * len(x) / 32])
def test_auto_says_why_and_trains_as_without_the_argument(function, capsys):
    modules = []
    for compile in ("auto", False):
        torch.manual_seed(0)
        modules.append(Around(function))
        assert "captured" not in repr(make_trainer(modules[-1], compile=compile, verbose=True).run().model)
        said = capsys.readouterr().err
        assert bool(re.search("Around cannot be captured, because .* PyTorch trains it", said)) == bool(compile)
    assert_same_weights(*modules, tolerance=0)


def test_auto_captures_what_it_can_unless_a_callback_may_need_the_module(capsys):
    class Watch(shoal.Callback):
        def on_step_end(self, step):
            assert step.module is not None

    assert "captured" in repr(make_trainer(Net, compile="auto", **SGD).run().model)
    model = make_trainer(Net, compile="auto", callbacks=[Watch()], verbose=True, **SGD).run().model
    assert "captured" not in repr(model)
    assert "a callback has on_step_end" in capsys.readouterr().err


def test_without_the_argument_there_is_only_a_hint_and_only_where_it_holds(capsys):
    def train(module, **arguments):
        results = make_trainer(module, seed=0, verbose=True, **arguments).run()
        return results.model.to_torch(), "compile=True" in capsys.readouterr().err

    def with_dropout():
        return Net(middle=lambda _: nn.Dropout(0.5))

    (hinted, has_hint), (plain, also_has_hint) = train(with_dropout), train(with_dropout, compile=False)
    assert (has_hint, also_has_hint) == (True, False)
    assert_same_weights(hinted, plain, tolerance=0)
    assert not train(Around(lambda net, x: x.cumsum(1)))[1]
    assert not train(Net, optimizer=torch.optim.RMSprop)[1]


class Penalized(Net):
    def __init__(self, power=2):
        super().__init__()
        self.power = power

    def get_regularization_loss(self):
        return 0.01 * self.user.weight.abs().pow(self.power).sum()


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (Net, {}, "only the embeddings that a batch has, .* through its optimizer, adam"),
        (Net, {**SGD, "optimizer_args": {"lr": 0.1, "momentum": 0.9}}, "through its momentum"),
        (Net, {**SGD, "optimizer_args": {"lr": 0.1, "weight_decay": 0.1}}, "through its weight_decay"),
        (Penalized, SGD, "through the module's penalty"),
        (Net, {**SGD, "clip_norm": 1}, "clip_norm applies to the layers together and to each id's embeddings"),
    ],
)
def test_a_warning_says_what_will_differ(module, arguments, message):
    with pytest.warns(shoal.ShoalWarning, match=message):
        make_trainer(module, compile=True, **arguments).run()


def test_a_penalty_of_another_kind_is_refused():
    with pytest.raises(shoal.InputError, match=r"a term for user\.weight other than the sum of its squares"):
        make_trainer(Penalized(1), compile=True, **SGD).run()


def test_probabilities_that_pytorch_rounds_draw_a_warning():
    with pytest.warns(shoal.ShoalWarning, match="first probabilities round to 0 or 1"):
        make_trainer(Around(lambda net, x: (x + 30).sigmoid()), loss_fn=None, compile=True, **SGD).run()


def test_a_table_that_is_too_small_is_named():
    module = Net()
    module.user = nn.Embedding(5, 3)
    with pytest.raises(shoal.InputError, match=r"ids of 'user' have indices beyond the 5 rows of user\.weight"):
        make_trainer(module, compile=True, **SGD).run()


def test_a_hook_on_a_gradient_is_refused():
    module = Net()
    module.user.weight.register_hook(lambda gradient: gradient.clamp(-10, 10))
    with pytest.raises(shoal.InputError, match=r"user\.weight has a hook on its gradient"):
        make_trainer(module, compile=True, **SGD).run()


def test_a_penalty_on_what_forward_computed_is_refused():
    class Active(Net):
        def forward(self, dense, user, item_id):
            self.vectors = self.user(user)
            return super().forward(dense, user, item_id)

        def get_regularization_loss(self):
            return self.vectors.square().mean()

    with pytest.raises(shoal.InputError, match=r"a term for user\.weight other than the sum of its squares"):
        make_trainer(Active, compile=True, **SGD).run()


def test_sparse_adam_is_the_engines_adam_for_captured_tables():
    first, second = (
        make_trainer(Net, compile=True, sparse_optimizer=optimizer, epochs=1).run().model.to_torch()
        for optimizer in (torch.optim.SparseAdam, torch.optim.Adam)
    )
    assert_same_weights(first, second, 0)


def test_auto_takes_a_sparse_optimizer_and_says_if_pytorch_passes_it_over():
    arguments = {"compile": "auto", "sparse_optimizer": "adagrad"}
    assert "captured" in repr(make_trainer(Net, **arguments).run().model)
    with pytest.warns(shoal.ShoalWarning, match="sparse_optimizer has no effect"):
        assert "captured" not in repr(make_trainer(Around(lambda net, x: x.cumsum(1)), **arguments).run().model)
