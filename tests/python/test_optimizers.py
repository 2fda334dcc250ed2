"""Stacks, the rules that PyTorch lacks, clipping and the engine's schedules, on users' modules."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from modules import Net, assert_same_weights, make_frame, make_trainer, named, plain_loop
from shoal.model import ctr
from shoal.optimizer import FTRL, LossFnStack, OptimizerStack, RowWiseAdagrad
from support import command, command_predictions


def stack():
    return OptimizerStack(
        user=("ftrl", {"l1": 1e-3}), item="rowwise-adagrad", layers=(torch.optim.SGD, {"lr": 0.1, "momentum": 0.5})
    )


@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("ps-sync", "sharded")])
def test_a_module_with_stacks_clipping_and_a_schedule_trains_as_a_plain_loop_would(pair):
    module = Net(sparse=True)
    reference = copy.deepcopy(module)
    losses = LossFnStack({"fn": nn.BCEWithLogitsLoss(), "weight": 0.7}, {"fn": nn.MSELoss, "weight": 0.3})
    arguments = {"scheduler": "step", "scheduler_args": {"decay": 0.5}, "clip_norm": 0.1, "clip_value": 0.02}
    trainer = make_trainer(
        module, optimizer=stack(), loss_fn=losses, num_workers=2, heterogeneous_strategy=named(*pair), **arguments
    )
    trainer.run()

    tables, layers = [reference.user.weight, reference.item.weight], list(reference.layers.parameters())
    optimizers = [FTRL(tables[:1], l1=1e-3), RowWiseAdagrad(tables[1:]), torch.optim.SGD(layers, lr=0.1, momentum=0.5)]

    class Clip:
        def step(self):
            nn.utils.clip_grad_norm_(layers, 0.1)
            nn.utils.clip_grad_value_(layers, 0.02)
            for table in tables:
                table.grad = table.grad.to_dense().renorm(2, 0, 0.1).clamp(-0.02, 0.02).to_sparse(1)

    def halve():
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] /= 2

    def loss_fn(output, labels):
        return 0.7 * nn.BCEWithLogitsLoss()(output[:, 0], labels) + 0.3 * nn.MSELoss()(output[:, 0], labels)

    plain_loop(reference, trainer, [Clip(), *optimizers], loss_fn=loss_fn, after_epoch=halve)
    assert_same_weights(module, reference)


@pytest.mark.parametrize("later", [("allreduce", "allreduce"), ("ps-sync", "ps-sync")])
def test_a_stack_goes_on_from_a_checkpoint(later):
    def train(pair, **arguments):
        parts = OptimizerStack(user="ftrl", layers=("sgd", {"momentum": 0.5}), item="adagrad")
        strategy = named(*pair)
        return (
            make_trainer(Net, seed=1, optimizer=parts, heterogeneous_strategy=strategy, **arguments)
            .run()
            .model.to_torch()
        )

    first = ("allreduce", "allreduce")
    train(first, epochs=1, out="run")
    assert_same_weights(train(later, out="run", resume=True), train(first), 1e-4)


def test_a_loss_stack_takes_items_of_the_output_and_weights_of_rows():
    class TwoHeads(Net):
        def forward(self, dense, user, item_id):
            both = super().forward(dense, user, item_id)
            return {"click": both[:, :1], "other": both[:, 1:]}

    frame, module = make_frame().assign(importance=lambda rows: 2.0 + 4 * rows["label"]), TwoHeads(2)
    reference = copy.deepcopy(module)
    losses = LossFnStack(
        {"fn": nn.BCEWithLogitsLoss(), "output": "click"}, {"fn": nn.L1Loss(), "weight": 0.5, "output": "other"}
    )
    trainer = make_trainer(
        module, frame, loss_fn=losses, optimizer="sgd", dataset_options={"weight_column": "importance"}
    )
    model = trainer.run().model

    def loss_fn(output, labels):
        click = nn.BCEWithLogitsLoss(reduction="none")(output["click"][:, 0], labels)
        other = (output["other"][:, 0] - labels).abs()
        return ((2 + 4 * labels) / frame["importance"].mean() * (click + 0.5 * other)).mean()

    plain_loop(reference, trainer, [torch.optim.SGD(reference.parameters(), lr=0.1)], loss_fn=loss_fn)
    assert_same_weights(module, reference)
    assert 0 < model.predict(frame).min() < model.predict(frame).max() < 1


def test_a_stack_is_the_commands_three_optimizers_and_ftrl_leaves_zeros(clicks):
    parts = OptimizerStack(wide=("ftrl", {"l1": 0.003}), embedding="rowwise-adagrad", deep="adamw")
    model = (
        shoal.NeuralNetTrainer(ctr.WideAndDeep, dataset=clicks, epochs=1, optimizer=parts, verbose=False).run().model
    )
    flags = ("--wide-optimizer", "ftrl:l1=0.003", "--sparse-optimizer", "rowwise-adagrad", "--optimizer", "adamw")
    command("train", clicks, "--model", "wide-and-deep", "--epochs", 1, *flags, "--out", "run")
    np.testing.assert_array_equal(model.predict(clicks), command_predictions("run", clicks))
    is_zero = (model.to_torch().table.weight[:-1] == 0).float().mean(0)
    assert is_zero[-1] > 0.5
    assert is_zero[:-1].max() == 0


def test_progressive_validation_scores_a_modules_rows_before_it_trains_on_them():
    report = (
        make_trainer(Net, make_frame(3000), epochs=None, progressive=True, optimizer="sgd", num_workers=2).run().report
    )
    assert report["progressive"]["rows"] == 3000
    assert report["progressive"]["logloss"] == pytest.approx(report["history"][0]["train_loss"])


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (ctr.LR, {"module_params": {"dnn_dropout": 0.1}}, "no LR argument 'dnn_dropout'"),
        (ctr.DCNv2, {"optimizer": OptimizerStack(wide="ftrl")}, "the part 'wide', which DCNv2 does not have"),
        (ctr.FM, {"optimizer": OptimizerStack(embeding="adam")}, "Did you mean 'embedding'"),
        (ctr.FM(l2_reg_linear=-1), {}, "l2_reg_linear must be"),
        (ctr.FM, {"scheduler": "cosine", "scheduler_args": {"decay_every": 3}}, "decay_every does not apply"),
        (ctr.FM, {"optimizer": "ftrl", "optimizer_args": {"l3": 1}}, "no FTRL argument 'l3'"),
        (Net, {"optimizer": OptimizerStack(layer="adam")}, "Did you mean 'layers'"),
        (ctr.FM(task="regression"), {}, "does not suit"),
        (Net, {"optimizer": OptimizerStack(layers=torch.optim.LBFGS)}, "LBFGS runs the model itself"),
        (Net, {"loss_fn": LossFnStack({"fn": nn.MSELoss(), "output": 1})}, "must name it first"),
        (Net, {"table_cap": 10}, "table_cap applies only where the engine trains"),
        (
            Net,
            {"optimizer": OptimizerStack(**{"layers.0": "sgd"}), "heterogeneous_strategy": named("ps-sync", "ps-sync")},
            "lacks an OptimizerStack",
        ),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(module, arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        make_trainer(module, **arguments).run()
