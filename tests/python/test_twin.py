"""The engine's models against their twins in plain PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from modules import MODELS, LogSteps, assert_same_weights, make_frame, make_rich_frame, make_trainer, plain_loop
from shoal.model.ctr import DeepFM
from shoal.optimizer import FTRL, LossFnStack, OptimizerStack, RowWiseAdagrad
from support import command_predictions

MODEL = DeepFM(dnn_hidden_units=(24, 10), seed=3)


def probability_loss(output, labels):
    return nn.BCELoss()(output[:, 0], labels)


def first_twin(data, model=MODEL):
    """With a rate of zero, training leaves the first weights."""
    return (
        make_trainer(model, data, epochs=1, loss_fn=None, optimizer="sgd", optimizer_args={"lr": 0})
        .run()
        .model.to_torch()
    )


class TouchedRows:
    """Applies PyTorch's own optimizer to a table, and then puts back the rows that the batch did not touch."""

    def __init__(self, table, kind, arguments):
        self.table, self.optimizer = table, kind([table.weight], **arguments)
        table.register_forward_hook(lambda _, inputs, __: setattr(self, "touched", torch.isin(table.keys, inputs[0])))

    def step(self):
        weight = self.table.weight
        before = {"weight": weight.detach().clone(), **copy.deepcopy(self.optimizer.state[weight])}
        self.optimizer.step()
        rest = torch.cat([~self.touched, torch.tensor([True])])
        for name, tensor in {"weight": weight.data, **self.optimizer.state[weight]}.items():
            if tensor.dim() == 2:
                tensor[rest] = before[name][rest] if name in before else 0


def test_outputs_agree_for_seen_rare_and_unseen_ids(clicks):
    for min_count in (1, 3):
        model = (
            shoal.NeuralNetTrainer(MODEL, None, clicks, {"min_count": min_count}, epochs=2, verbose=False).run().model
        )
        with torch.no_grad():
            twin = model.to_torch()(**model.to_tensors(clicks))
        assert twin.std() > 0.05
        np.testing.assert_allclose(twin[:, 0], model.predict(clicks), atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_agrees_on_outputs_and_all_gradients(name):
    """One step of SGD at a rate of 1/2 moves each weight by half its gradient. It is the ninth, so no layer is idle."""
    model, frame = MODELS[name], make_rich_frame(900)
    is_regression = model.task == "regression"
    frame["label"] = frame["label"] * 3 + frame["price"] / 9 if is_regression else frame["label"]
    rate = 0.05 if is_regression else 0.5
    arguments = {"epochs": 3, "batch_size": 300, "loss_fn": None, "optimizer": "sgd", "optimizer_args": {"lr": rate}}
    earlier, later = (
        make_trainer(model, frame, max_steps=steps, num_workers=2, **arguments).run().model for steps in (8, 9)
    )
    before, after, other = earlier.to_torch(), later.to_torch(), make_rich_frame(seed=1)
    with torch.no_grad():
        np.testing.assert_allclose(after(**later.to_tensors(other))[:, 0], later.predict(other), atol=1e-5)

    inputs, labels = list(make_trainer(model, frame, **arguments).batches(3))[-1]
    output = before.train()(**inputs)[:, 0]
    loss = nn.MSELoss()(output, labels) / before.label_scale[1] ** 2 if is_regression else nn.BCELoss()(output, labels)
    (loss + before.get_regularization_loss()).backward()
    for key, parameter in before.named_parameters():
        largest = parameter.grad.abs().max()
        assert largest > 1e-5, key
        change = (parameter - after.get_parameter(key)) / rate
        torch.testing.assert_close(change, parameter.grad, atol=2e-6 + 1e-3 * largest, rtol=0, msg=key)
    for key, statistic in before.named_buffers():
        if "running" in key:
            torch.testing.assert_close(statistic, after.get_buffer(key))


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (torch.optim.SGD, {"lr": 0.3}),
        (torch.optim.SGD, {"lr": 0.3, "weight_decay": 0.01}),
        (torch.optim.Adagrad, {"lr": 0.05, "initial_accumulator_value": 1e-5}),
        (torch.optim.SGD, {"lr": 0.05, "momentum": 0.9}),
        (torch.optim.SGD, {"lr": 0.05, "momentum": 0.8, "nesterov": True}),
        (torch.optim.AdamW, {"lr": 0.01, "weight_decay": 0.5}),
        (FTRL, {"alpha": 0.05, "beta": 0.1, "l1": 1e-4, "l2": 0.01}),
        (torch.optim.Adagrad, {}),
        (torch.optim.Adam, {}),
        (torch.optim.Adam, {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-5, "weight_decay": 0.01}),
    ],
)
def test_the_losses_of_fifty_steps_agree(kind, arguments):
    frame = make_frame(1000)
    frame["rare_id"] = np.arange(1000) % 150
    log = LogSteps(lambda step: step.loss)
    trainer = make_trainer(
        MODEL, frame, batch_size=40, optimizer=kind, optimizer_args=arguments, num_workers=2, callbacks=[log]
    )
    trainer.run()

    twin = first_twin(frame)
    layers = kind([each for name, each in twin.named_parameters() if name != "table.weight"], **arguments)
    table = TouchedRows(twin.table, kind, arguments)
    if "initial_accumulator_value" in arguments:
        assert table.optimizer.state[twin.table.weight]["sum"].min() > 0
    losses = plain_loop(twin, trainer, [layers, table], loss_fn=probability_loss)
    assert len(losses) == 50
    np.testing.assert_allclose(log.read(0), losses, atol=1e-5)


def test_a_stack_with_clipping_and_a_schedule_agrees_with_a_plain_loop():
    frame, log = make_frame(1000), LogSteps(lambda step: step.loss)
    stack = OptimizerStack(embedding="rowwise-adagrad", deep=(torch.optim.SGD, {"lr": 0.5}))
    model = shoal.model.ctr.DCNv2(dnn_hidden_units=(8,))
    schedule = {"scheduler": "cosine", "scheduler_args": {"warmup": 10}}
    trainer = make_trainer(
        model, frame, batch_size=40, optimizer=stack, clip_norm=0.05, num_workers=2, callbacks=[log], **schedule
    )
    trainer.run()

    twin = first_twin(frame, model)
    layers = [each for name, each in twin.named_parameters() if name != "table.weight"]
    optimizers = [torch.optim.SGD(layers, lr=0.5), RowWiseAdagrad([twin.table.weight])]
    factors = [*np.arange(1, 11) / 10, *(1 + np.cos(np.pi * np.arange(41) / 40)) / 2]
    schedulers = [torch.optim.lr_scheduler.LambdaLR(each, factors.__getitem__) for each in optimizers]

    class Clip:
        def step(self):
            assert nn.utils.clip_grad_norm_(layers, 0.05) > 0.05
            twin.table.weight.grad.renorm_(2, 0, 0.05)

    losses = plain_loop(twin, trainer, [Clip(), *optimizers, *schedulers], loss_fn=probability_loss)
    np.testing.assert_allclose(log.read(0), losses, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "lack"),
    [
        ({"optimizer": torch.optim.RMSprop}, "the optimizer RMSprop"),
        (
            {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.3, "momentum": 0.9, "dampening": 0.5}},
            "dampening in SGD",
        ),
        (
            {
                "optimizer": OptimizerStack(
                    {"cls": FTRL, "args": {"alpha": 0.1}, "model_key": "wide_model"},
                    {"cls": torch.optim.Adam, "model_key": "deep_model"},
                ),
                "loss_fn": LossFnStack({"fn": nn.BCELoss(), "weight": 0.8}, {"fn": nn.MSELoss(), "weight": 0.2}),
            },
            "the loss LossFnStack",
        ),
        ({"loss_fn": nn.MSELoss()}, "the loss MSELoss"),
        ({"loss_fn": nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))}, "BCEWithLogitsLoss with weights"),
        ({"scheduler": torch.optim.lr_scheduler.StepLR, "scheduler_args": {"step_size": 2}}, "PyTorch's sched"),
    ],
)
def test_what_the_engine_lacks_trains_the_twin_and_gives_an_ordinary_model(arguments, lack):
    valid = make_frame(seed=1)
    valid.to_csv("valid.csv", index=False)
    trainer = make_trainer(
        MODEL, {"train": make_frame(1000), "validation": valid}, num_workers=2, out="run", **arguments
    )
    with pytest.warns(shoal.ShoalWarning, match=f"the engine lacks {lack}.*twin trains"):
        results = trainer.run()
    assert results.best["valid_auc"] > 0.7
    assert results.model.evaluate(valid)["auc"] == pytest.approx(results.best["valid_auc"], abs=1e-3)
    np.testing.assert_allclose(command_predictions("run", "valid.csv"), results.model.predict(valid), atol=1e-6)


def test_the_twin_trains_as_a_plain_loop_would():
    frame = make_frame()
    trainer = make_trainer(MODEL, frame, optimizer=torch.optim.Adadelta, loss_fn=nn.BCELoss(), num_workers=2)
    twin = first_twin(frame)
    with pytest.warns(shoal.ShoalWarning):
        trained = trainer.run().model.to_torch()
    plain_loop(twin, trainer, [torch.optim.Adadelta(twin.parameters())], loss_fn=probability_loss)
    assert_same_weights(trained, twin)


def test_a_regression_trains_alike_in_the_engine_and_as_the_twin():
    frame = make_frame().assign(label=lambda rows: 1000 + 30 * rows["price"])
    model = shoal.model.ctr.FM(task="regression")
    arguments = {"loss_fn": None, "optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.05}}
    engine = make_trainer(model, frame, **arguments).run()
    with pytest.warns(shoal.ShoalWarning, match="twin"):
        twin = make_trainer(
            model, frame, scheduler=torch.optim.lr_scheduler.ExponentialLR, scheduler_args={"gamma": 1}, **arguments
        ).run()
    np.testing.assert_allclose(twin.model.predict(frame), engine.model.predict(frame), rtol=1e-4)
    assert twin.history[-1]["train_loss"] == pytest.approx(engine.history[-1]["train_loss"], rel=1e-3)


def test_the_twin_is_a_base_for_users_changes():
    class Tempered(shoal.torch.DeepFM):
        def logits(self, dense, keys):
            return super().logits(dense, keys) / 2

    loader = shoal.preprocessing.DataLoader(make_frame(2000))
    params = {"dense_feature_defs": loader.dense_defs, "sparse_feature_defs": loader.sparse_defs}
    results = make_trainer(Tempered, loader.split(), module_params=params, loss_fn=None, num_workers=2).run()
    assert results.best["valid_auc"] > 0.75
    assert results.model.to_torch().table.num_rows == 20


def test_a_twin_needs_no_hidden_layers():
    twin = shoal.torch.DeepFM([shoal.DenseFeat("price")], [shoal.SparseFeat("item")], dnn_hidden_units=())
    assert twin(torch.ones(2, 1), torch.tensor([[1], [2]])).shape == (2, 1)


def test_a_trained_twin_keeps_its_scaling_when_it_is_trained_as_a_module():
    frame = make_frame()
    model = make_trainer(MODEL, frame).run().model
    other = frame.assign(price=frame["price"] * 50)
    again = make_trainer(model.to_torch(), other, loss_fn=None, optimizer_args={"lr": 0}).run().model
    np.testing.assert_allclose(again.predict(frame), model.predict(frame), atol=1e-6)


def test_a_subclass_of_the_engines_model_is_pointed_to_the_twin():
    with pytest.raises(shoal.InputError, match=r"Subclass shoal\.torch\.DeepFM"):
        make_trainer(type("Mine", (DeepFM,), {}))
