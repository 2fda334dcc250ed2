"""Training and predicting in bf16 and int8, and `--precision auto`."""

import numpy as np
import pytest

import shoal
from harness import cpu_info, cpu_precisions
from support import TWENTY_SGD_STEPS, command, command_json, command_predictions

HAS = {name: name in cpu_precisions() for name in ("bf16", "int8")}
DEEP = ("--hidden", "72,40,24", "--epochs", 2, "--batch-size", 128, "--lr", 0.01, "--valid-fraction", 0)


def skip_without(precision):
    if not HAS[precision]:
        pytest.skip(f"this CPU has no {precision} instructions")


def trained(clicks, *flags):
    """Returns the predictions of a new model, and what its training printed."""
    printed = command("train", clicks, *flags, "--out", "run", "--overwrite").stderr
    return command_predictions("run", clicks), printed


@pytest.mark.parametrize("precision", HAS)
@pytest.mark.parametrize("name", ["deepfm", "dcnv2", "dlrm"])
def test_rounded_predictions_are_close_to_those_in_fp32(clicks, name, precision):
    skip_without(precision)
    exact, _ = trained(clicks, "--model", name, *DEEP)
    rounded = command_predictions("run", clicks, "--precision", precision)
    # A product is off by up to 2^-7, logits reach about 5, and a probability has a quarter of its logit's error.
    assert 0 < np.abs(rounded - exact).max() < 0.01 < np.ptp(exact) / 20
    losses = [command_json("evaluate", "run", clicks, "--precision", each)["logloss"] for each in ("fp32", precision)]
    assert 0 < abs(losses[1] - losses[0]) < 1e-4


@pytest.mark.parametrize("precision", [*HAS, "auto"])
def test_python_predicts_and_evaluates_as_the_command_does(run, clicks, precision):
    skip_without("bf16")
    model = shoal.load(run)
    expected = command_predictions(run, clicks, "--precision", precision, "--threads", 1)
    np.testing.assert_array_equal(model.predict(clicks, precision=precision), expected.astype(np.float32))
    assert model.evaluate(clicks, precision=precision) == command_json(
        "evaluate", run, clicks, "--precision", precision
    )


def test_training_in_bf16_repeats_and_is_the_same_on_two_workers(clicks):
    skip_without("bf16")
    flags = ("--model", "deepfm", *TWENTY_SGD_STEPS, "--batch-size", 1200, "--precision", "bf16", "--threads", 1)
    one, again, two = (trained(clicks, *flags, "--workers", workers)[0] for workers in (1, 1, 2))
    np.testing.assert_array_equal(one, again)
    np.testing.assert_allclose(one, two, atol=1e-4)


def test_auto_trains_in_the_precision_that_it_names(clicks):
    chosen, printed = trained(clicks, *DEEP, "--precision", "auto")
    name = "bf16" if ", bf16\n" in printed else "fp32"
    assert f", {name}\n" in printed
    assert name == "bf16" or not HAS["bf16"] or cpu_info()["vendor_id"] != "AuthenticAMD"
    np.testing.assert_array_equal(chosen, trained(clicks, *DEEP, "--precision", name)[0])


def test_a_cpu_without_the_instructions_uses_fp32_and_warns_unless_asked_for_auto(clicks, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    exact, _ = trained(clicks, *DEEP)
    for precision in ("bf16", "auto"):
        scores, printed = trained(clicks, *DEEP, "--precision", precision)
        np.testing.assert_array_equal(scores, exact)
        assert ("no bf16 instructions, so training uses fp32" in printed) == (precision != "auto")
    for precision in ("bf16", "int8", "auto"):
        np.testing.assert_array_equal(command_predictions("run", clicks, "--precision", precision), exact)
        printed = command("predict", "run", clicks, "--precision", precision).stderr
        assert (f"no {precision} instructions, so prediction uses fp32" in printed) == (precision != "auto")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--precision", "tf32"), '--precision must be one of fp32, bf16, int8, auto, but is "tf32"'),
        (("--precision", "int8", "--device", "cuda"), "a GPU predicts only in fp32. Leave out --precision"),
    ],
)
def test_prediction_refuses_a_precision_that_it_lacks(run, clicks, flags, message):
    assert message in command("predict", run, clicks, *flags, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "unused"),
    [(("--model", "fm"), ["bf16", "int8"]), (("--hidden", 32), ["int8"]), (("--hidden", "32,16"), [])],
)
def test_prediction_warns_of_a_precision_that_no_layer_takes(clicks, flags, unused):
    skip_without("bf16")
    trained(clicks, *flags, "--epochs", 1)
    printed = {each: command("predict", "run", clicks, "--precision", each).stderr for each in ("bf16", "int8", "auto")}
    assert [each for each in printed if f"--precision {each} applies to no layer" in printed[each]] == unused


def test_training_refuses_int8(clicks):
    assert "--precision must be one of fp32" in command("train", clicks, "--precision", "int8", status=2).stderr


@pytest.mark.parametrize("precision", ["fp16", 8])
def test_python_names_a_wrong_precision(run, clicks, precision):
    with pytest.raises(shoal.InputError, match=r"^precision (must be one of|cannot be 8)"):
        shoal.load(run).predict(clicks, precision=precision)
