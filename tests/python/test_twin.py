"""The engine's models against their twins in plain PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from modules import LogSteps, assert_same_weights, make_frame, make_trainer, plain_loop
from shoal.model.ctr import DeepFM
from support import command_predictions

MODEL = DeepFM(dnn_hidden_units=(24, 10), seed=3)


def probability_loss(output, labels):
    return nn.BCELoss()(output[:, 0], labels)


def first_twin(data, **arguments):
    """With a rate of zero, training leaves the first weights."""
    return (
        make_trainer(MODEL, data, epochs=1, optimizer="sgd", optimizer_args={"lr": 0}, **arguments)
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


def test_all_gradients_agree(clicks):
    """One step of SGD at a rate of 1 moves each weight by its gradient. It is the twentieth, so no layer is idle."""
    arguments = {"epochs": 1, "batch_size": 600, "optimizer": "sgd", "optimizer_args": {"lr": 1}, "num_workers": 2}
    before, after = (
        make_trainer(MODEL, clicks, max_steps=steps, **arguments).run().model.to_torch() for steps in (19, 20)
    )
    inputs, labels = list(make_trainer(MODEL, clicks, **arguments).batches())[19]
    # The rows of ids that are new in this step are not in the earlier table.
    start = first_twin(clicks)
    start.table.weight.data[:-1][torch.isin(start.table.keys, before.table.keys)] = before.table.weight.data[:-1]
    before.table = start.table
    assert torch.equal(before.table.keys, after.table.keys)

    probability_loss(before(**inputs), labels).backward()
    for name, parameter in before.named_parameters():
        assert parameter.grad.abs().max() > 1e-4, name
        torch.testing.assert_close(parameter - after.get_parameter(name), parameter.grad, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (torch.optim.SGD, {"lr": 0.3}),
        (torch.optim.SGD, {"lr": 0.3, "weight_decay": 0.01}),
        (torch.optim.Adagrad, {"lr": 0.05, "initial_accumulator_value": 1e-5}),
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


@pytest.mark.parametrize(
    ("arguments", "lack"),
    [
        ({"optimizer": torch.optim.RMSprop}, "the optimizer RMSprop"),
        ({"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.1, "momentum": 0.9}}, "momentum in SGD"),
        ({"loss_fn": nn.MSELoss()}, "the loss MSELoss"),
        ({"loss_fn": nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))}, "BCEWithLogitsLoss with weights"),
        ({"scheduler": torch.optim.lr_scheduler.StepLR, "scheduler_args": {"step_size": 2}}, "learning-rate sched"),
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


def test_the_twin_is_a_base_for_users_changes():
    class Tempered(shoal.torch.DeepFM):
        def logits(self, dense, keys):
            return super().logits(dense, keys) / 2

    loader = shoal.preprocessing.DataLoader(make_frame(2000))
    params = {"dense_feature_defs": loader.dense_defs, "sparse_feature_defs": loader.sparse_defs}
    results = make_trainer(Tempered, loader.split(), module_params=params, loss_fn=None, num_workers=2).run()
    assert results.best["valid_auc"] > 0.75
    assert results.model.to_torch().table.num_rows == 20


def test_a_trained_twin_keeps_its_scaling_when_it_is_trained_as_a_module():
    frame = make_frame()
    model = make_trainer(MODEL, frame).run().model
    other = frame.assign(price=frame["price"] * 50)
    again = make_trainer(model.to_torch(), other, loss_fn=None, optimizer_args={"lr": 0}).run().model
    np.testing.assert_allclose(again.predict(frame), model.predict(frame), atol=1e-6)


def test_a_subclass_of_the_engines_model_is_pointed_to_the_twin():
    with pytest.raises(shoal.InputError, match=r"Subclass shoal\.torch\.DeepFM"):
        make_trainer(type("Mine", (DeepFM,), {}))
