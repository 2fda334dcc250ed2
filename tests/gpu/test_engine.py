"""The engine on a GPU, against the engine on the CPU."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from gpus import GPUS, assert_predict_alike, needs_host_build, needs_two_gpus, numbers_in, on_gpu, on_gpu_json
from labelled_rows import LABELS, make_visits
from support import SHOAL, checkpoint_steps, command, command_json, outcome, report_of, running, wait_until

SGD = ("--optimizer", "sgd", "--sparse-optimizer", "sgd")
LISTS = ("--multi", "seen", "--share", "item,seen")
sanitized = pytest.mark.sanitized


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """The rows to train on, and others, of which some have ids that training has not seen."""
    folder = tmp_path_factory.mktemp("visits")
    rows = make_visits(700).assign(weight=lambda frame: frame.price % 3)
    rows.to_csv(folder / "train.csv", index=False)
    rows.loc[::3, ["user", "seen"]] = "stranger", "i3|unknown"
    rows[:200].to_csv(folder / "new.csv", index=False)
    return folder


def flags_for(visits, labels="click", *more):
    others = [name for name in (*LABELS, "weight") if name not in labels.split(",") and name not in more]
    steps = ("--batch-size", 100, "--max-steps", 20, "--threads", 2)
    return (visits / "train.csv", "--label", labels, "--ignore", ",".join(others), *LISTS, *steps, *more)


def assert_trains_as_on_the_cpu(flags, rows, *gpu_flags):
    expected = command_json("train", *flags, "--out", "cpu")
    report = on_gpu_json("train", *flags, *gpu_flags, "--out", "gpu")
    assert_predict_alike("gpu", "cpu", rows)
    assert len(report["history"]) == len(expected["history"])
    for own, other in zip(report["history"], expected["history"], strict=True):
        assert own.keys() == other.keys()
        losses = {key: value for key, value in other.items() if key.endswith("loss") and value is not None}
        assert {key: own[key] for key in losses} == pytest.approx(losses, rel=1e-4)
    return report, expected


def catalogue():
    error = command("train", "rows.csv", "--model", "none", status=2).stderr
    return set(re.findall(r"[a-z][a-z0-9-]+", error.partition("must be")[2].partition("but is")[0])) - {
        "one",
        "of",
        "or",
    }


BUILT_IN = ("lr", "fm", "fnn", "pnn", "wide-and-deep", "deepfm", "dcnv2", "dlrm", "din", "finalmlp")
OF_SEVERAL_LABELS = ("shared-bottom", "mmoe", "ple", "esmm")


def model_flags(visits, model):
    return flags_for(visits, "click,buy" if model in OF_SEVERAL_LABELS else "click", "--model", model, *SGD)


def test_every_built_in_model_is_tested_here():
    # Retrieval runs on CPUs only.
    assert catalogue() - {"auto", "two-tower"} == {*BUILT_IN, *OF_SEVERAL_LABELS}


@sanitized
@pytest.mark.parametrize("model", [*BUILT_IN, *OF_SEVERAL_LABELS])
def test_a_model_trains_as_on_the_cpu(visits, model):
    assert_trains_as_on_the_cpu(model_flags(visits, model), visits / "new.csv")


@needs_two_gpus
@pytest.mark.parametrize("model", [*BUILT_IN, *OF_SEVERAL_LABELS])
def test_two_sharded_workers_resume_a_model_as_the_cpu_trains_it(visits, model):
    flags = model_flags(visits, model)
    command("train", *flags, "--out", "cpu")
    on_gpu("train", *flags, "--max-steps", 9, "--workers", 2, "--out", "gpu")
    report = on_gpu_json("train", *flags, "--workers", 2, "--out", "gpu", "--resume")
    assert (report["resumed_at"], report["sparse_strategy"]) == (9, "sharded")
    assert_predict_alike("gpu", "cpu", visits / "new.csv")


FEATURES = {
    "adam and adagrad": ("click", "--model deepfm --dim 5 --hidden 20,9"),
    "momentum and ftrl": ("click", "--optimizer sgd:momentum=0.9,nesterov=1 --sparse-optimizer ftrl:l1=0.001,l2=0.1"),
    "row-wise adagrad": ("click", "--optimizer adamw --sparse-optimizer rowwise-adagrad --l2-embedding 0.01"),
    "sparse adam": ("click", "--optimizer adagrad --sparse-optimizer adam --schedule cosine --warmup 3"),
    "clipping": ("click", "--clip-norm 0.02 --clip-value 0.005 --batch-norm SGD"),
    "frozen parts": ("click", "--freeze embedding --rare-decay 1 --keep-negatives 0.5 SGD"),
    "dropout": ("click", "--dropout 0.3 SGD"),
    "normalized silu": ("click", "--dropout 0.2 --batch-norm --activation silu SGD"),
    "tanh and max": ("click", "--activation tanh --pooling max SGD"),
    "leaky sums": ("click", "--activation leaky-relu --pooling sum --min-count 50 SGD"),
    "widths": ("click", "--column-dim user=3 --dim 6 SGD"),
    "outer products": ("click", "--model pnn --product both --dim 3 SGD"),
    "what auto uses": ("click", "--knots 8 --statistics all --average 1 --rare-decay 1 --batch-size 5 --calibrate"),
    "wide knots": ("click", "--model fm --knots 4 SGD"),
    "all tasks": ("click,watch,kind", "--task binary,regression,multiclass --label-weight 1,0.5,2 --weight weight SGD"),
    "many classes": ("user", "--task multiclass SGD"),
    "listwise": ("click", "--loss listwise --group user --split random --weight weight SGD --lr 0.01"),
    "rows on disk": ("click", "--memory-limit 100MB SGD"),
}


def feature_flags(visits, name):
    labels, words = FEATURES[name]
    return flags_for(visits, labels, *words.replace("SGD", " ".join(SGD)).split())


@pytest.mark.parametrize("name", [pytest.param(name, marks=[sanitized] * (i % 2)) for i, name in enumerate(FEATURES)])
def test_an_option_has_the_effect_that_it_has_on_the_cpu(visits, name):
    assert_trains_as_on_the_cpu(feature_flags(visits, name), visits / "new.csv")


@needs_two_gpus
@pytest.mark.parametrize("name", ["normalized silu", "clipping", "what auto uses", "listwise", "widths"])
def test_an_option_has_that_effect_on_several_workers(visits, name):
    assert_trains_as_on_the_cpu(feature_flags(visits, name), visits / "new.csv", "--workers", min(GPUS, 3))


@pytest.mark.parametrize("flags", [(), ("--average", 1), ("--dropout", 0.5)])
def test_progressive_validation_scores_rows_before_their_step(visits, flags):
    flags = flags_for(visits, "click", "--progressive", *SGD, *flags)
    report, expected = assert_trains_as_on_the_cpu(flags, visits / "new.csv")
    assert report["progressive"]["logloss"] == pytest.approx(expected["progressive"]["logloss"], abs=1e-5)


def table_rows(run):
    return sum(len(load_file(part)["keys"]) for part in Path(run, "model").glob("table*.safetensors"))


@needs_two_gpus
def test_a_worker_without_rows_takes_part_in_progressive_validation(visits):
    flags = flags_for(visits, "click", "--progressive", "--average", 1, *SGD, "--batch-size", 233)
    assert_trains_as_on_the_cpu(flags, visits / "new.csv", "--workers", 2)


def growing(clicks):
    """These steps add about 30,000 rows to a table that starts with room for 16,384."""
    return (clicks, *SGD, "--hidden", 16, "--batch-size", 64, "--max-steps", 150, "--threads", 2)


@sanitized
def test_the_table_grows_and_either_device_resumes_the_others_checkpoint(clicks):
    command("train", *growing(clicks), "--out", "cpu")
    on_gpu("train", *growing(clicks), "--max-steps", 60, "--out", "both")
    command("train", *growing(clicks), "--max-steps", 70, "--out", "both", "--resume")
    report = on_gpu_json("train", *growing(clicks), "--out", "both", "--resume")
    assert (report["resumed_at"], report["steps"]) == (70, 150)
    assert table_rows("both") == table_rows("cpu") > 2**14
    assert_predict_alike("both", "cpu", clicks)


@needs_two_gpus
def test_sharded_tables_grow(clicks):
    assert_trains_as_on_the_cpu(growing(clicks), clicks, "--workers", 2)
    assert table_rows("gpu") == table_rows("cpu")


def test_a_run_repeats_bit_for_bit_also_through_a_checkpoint(clicks):
    flags = (clicks, "--hidden", "32,16", "--knots", 8, "--average", 1, "--dropout", 0.1, "--threads", 2)
    on_gpu("train", *flags, "--epochs", 2, "--out", "whole")
    on_gpu("train", *flags, "--epochs", 1, "--out", "resumed")
    on_gpu("train", *flags, "--epochs", 2, "--out", "resumed", "--resume")
    assert outcome("resumed") == outcome("whole")


def test_imported_vectors_stay_frozen(visits):
    Path("vectors.csv").write_text("id,a,b\nu1,0.5,-0.25\nu2,0.125,1\n")
    flags = flags_for(visits, "click", "--dim", 2, "--vectors", "user=vectors.csv", "--freeze", "user", "--keep-ids")
    assert_trains_as_on_the_cpu((*flags, *SGD), visits / "new.csv")
    assert "\nu1,0.5,-0.25\n" in command("export", "gpu", "--vectors", "user", "--out", "-").stdout


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 2e-3), pytest.param("bf16", 1e-2, marks=sanitized)])
@pytest.mark.parametrize("model", ["deepfm", "dlrm", "dcnv2", "din", "ple", "finalmlp"])
def test_a_lower_precision_stays_close(visits, model, precision, tolerance):
    flags = (*model_flags(visits, model), "--dim", 5, "--hidden", "32,20")
    command("train", *flags, "--out", "cpu")
    assert f", {precision}\n" in on_gpu("train", *flags, "--precision", precision, "--out", "gpu").stderr
    assert_predict_alike("gpu", "cpu", visits / "new.csv", tolerance)
    if precision == "bf16":
        with pytest.raises(AssertionError):
            assert_predict_alike("gpu", "cpu", visits / "new.csv", 1e-6)


@sanitized
def test_predicting_and_evaluating_give_what_the_cpu_gives(visits):
    flags = ("--task", "binary,multiclass", "--model", "din", "--min-count", 70, "--knots", 4, "--batch-norm")
    command("train", *flags_for(visits, "click,kind", *flags), "--table-precision", "fp16", "--out", "run")
    scoring = ("run", visits / "new.csv")
    expected = numbers_in(command("predict", *scoring))
    np.testing.assert_allclose(numbers_in(on_gpu("predict", *scoring)), expected, atol=1e-5)
    ranking = ("evaluate", *scoring, "--group", "user", "--top", 3)
    assert on_gpu_json(*ranking)["tasks"]["click"] == pytest.approx(command_json(*ranking)["tasks"]["click"], abs=1e-3)


def test_auto_trains_its_choice_on_the_gpu(clicks):
    result = on_gpu("train", clicks, "--model", "auto", "--epochs", 1, "--json")
    assert "\ndevice   " in result.stderr
    expected = command_json("train", clicks, "--model", "auto", "--epochs", 1)
    assert json.loads(result.stdout)["best"]["valid_logloss"] == pytest.approx(expected["best"]["valid_logloss"], 5e-3)


def test_ranks_of_a_launcher_each_have_a_gpu(visits):
    flags = (*feature_flags(visits, "normalized silu"), "--average", 1, "--timeout", 90)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    launch = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "SHOAL_SECRET": "s" * 32}
    words = [str(word) for word in (SHOAL, "train", *flags, "--device", "cuda", "--out", "gpu", "--json")]
    processes = []
    try:
        for rank in ("0", "1"):
            # NCCL lets two ranks share a GPU only if it takes them for different hosts.
            apart = {"NCCL_HOSTID": rank, "NCCL_IB_DISABLE": "1"} if GPUS < 2 else {}
            variables = os.environ | launch | apart | {"RANK": rank}
            processes.append(subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        outputs = [process.communicate(timeout=100) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    expected = command_json("train", *flags, "--out", "cpu")
    assert json.loads(outputs[0][0])["best"] == pytest.approx(expected["best"], abs=1e-3)
    assert_predict_alike("gpu", "cpu", visits / "new.csv")


@needs_two_gpus
def test_a_killed_worker_costs_nothing_but_time(clicks):
    flags = (*growing(clicks), "--max-steps", 600, "--checkpoint-every", 50, "--workers", 2, "--threads", 1)
    on_gpu("train", *flags, "--out", "calm")
    with running("train", *flags, "--device", "cuda", "--out", "hit", "--json") as process:
        wait_until(lambda: checkpoint_steps("hit"))
        worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-1]
        os.kill(int(worker), signal.SIGKILL)
        assert report_of(process)["restarts"] == 1
    assert_predict_alike("hit", "calm", clicks)


def test_tiny_batches_do_not_make_a_gpu_look_faulty(clicks):
    flags = ("--model", "deepfm", "--precision", "bf16", "--batch-norm", "--batch-size", 2, "--max-steps", 2)
    assert on_gpu_json("train", clicks, *flags)["steps"] == 2


def test_a_run_that_diverges_says_so(clicks):
    error = on_gpu("train", clicks, *SGD, "--lr", 1e6, "--sparse-lr", 1e6, status=1).stderr
    assert "no longer finite" in error


@pytest.mark.parametrize("scale", [1e-12, 1e6])
def test_tiny_and_huge_gradients_lose_no_precision(visits, scale):
    rates = ("--label-weight", f"{scale},{scale}", "--lr", 0.1 / scale, "--sparse-lr", 1 / scale)
    assert_trains_as_on_the_cpu(flags_for(visits, "click,buy", *SGD, *rates), visits / "new.csv")


@pytest.mark.parametrize(
    "flags",
    [
        "--admit-after 2",
        "--table-cap 100",
        "--table-precision fp16",
        "--profile",
        "--servers 1",
        "--dense-strategy ps-sync",
        "--sparse-strategy allreduce",
    ],
)
def test_what_a_gpu_cannot_run_is_refused_by_name(clicks, flags):
    error = on_gpu("train", clicks, *flags.split(), status=2).stderr
    assert re.search(f"{flags.split()[0]}.* works only on the CPU", error)


def test_what_a_warm_start_inherits_is_refused_too(clicks):
    command("train", clicks, "--table-cap", 1000, "--max-steps", 2, "--out", "capped")
    assert "--table-cap works only" in on_gpu("train", clicks, "--warm-start", "capped", status=2).stderr


def test_wrong_requests_are_named(clicks, run):
    assert "tf32 is for GPUs" in command("train", clicks, "--precision", "tf32", status=2).stderr
    assert "one of cpu, cuda" in command("predict", run, clicks, "--device", "gpu", status=2).stderr
    assert "each worker needs a GPU" in on_gpu("train", clicks, "--workers", GPUS + 1, status=2).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_a_machine_without_a_gpu_says_what_is_missing(clicks, run, monkeypatch, workers):
    monkeypatch.delenv("SHOAL_CUDA_PLUGIN", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    is_built = SHOAL.with_name("libshoal_cuda.so").exists()
    cause = "no CUDA-capable device|driver is not installed" if is_built else "libshoal_cuda.so is not installed"
    for words in (("train", clicks, "--out", "run"), ("predict", run, clicks)):
        assert re.search(cause, on_gpu(*words, "--workers", workers, status=2).stderr)
    assert not Path("run").exists()


def test_the_trials_of_a_search_share_the_gpus(clicks):
    flags = (clicks, *SGD, "--hidden", 8, "--max-steps", 5, "--grid", "lr=0.1,0.2,0.3")
    on_gpu("tune", *flags, "--out", "gpu")
    command("tune", *flags, "--out", "cpu")
    assert_predict_alike("gpu", "cpu", clicks)


@needs_host_build
@pytest.mark.parametrize("name", ["row-wise adagrad", "clipping", "listwise", "many classes", "what auto uses"])
def test_an_option_has_its_effect_on_the_host_with_all_lanes(visits, name, monkeypatch):
    monkeypatch.setenv("SHOAL_HOST_DEVICE_LANES", "32")
    assert_trains_as_on_the_cpu((*feature_flags(visits, name), "--max-steps", 4), visits / "new.csv")


@needs_host_build
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_faulty_gpu_is_found_before_it_trains(clicks, monkeypatch, precision):
    monkeypatch.setenv("SHOAL_HOST_DEVICE_FACTOR", "1.1" if precision == "fp32" else "2")
    error = on_gpu("train", clicks, "--precision", precision, "--model", "deepfm", status=1).stderr
    assert re.search("before the first step, worker 0 failed: a test step gave other results on the GPU", error)


@needs_host_build
def test_a_table_that_does_not_fit_gives_the_sizes_and_the_ways_out(clicks, monkeypatch):
    monkeypatch.setenv("SHOAL_HOST_DEVICE_BYTES", "6000000")
    error = on_gpu("train", *growing(clicks), status=1).stderr
    assert re.search(
        r"does not fit on the GPU. With room for [\d,]+ rows, of 64 bytes each, it would take .* MB", error
    )
    assert "--workers" in error
    assert "the GPU has no room for" in on_gpu("train", clicks, "--hidden", 4000, status=1).stderr
