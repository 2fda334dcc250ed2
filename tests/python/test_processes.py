"""Errors, interrupts and code that lives in no importable module."""

import inspect
import os
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import nbclient
import nbformat
import pytest
import torch

import shoal
from modules import Net, make_frame, make_trainer
from processes import children, is_running
from support import REAL_DATA, ROOT, needs_real_data, wait_until, write

DEFINE_AND_TRAIN = """
import shoal, torch
data = {"train": {"label": [0, 1] * 500, "x": [1.0, 2.0] * 500}}

def fit():
    trainer = shoal.NeuralNetTrainer(Model, None, data, loss_fn=loss, epochs=1, num_workers=2, batch_size=2)
    print("loss", round(trainer.run().history[0]["train_loss"]))

class Model(torch.nn.Linear):
    def __init__(self): super().__init__(1, 1)
    def forward(self, x): return super().forward(x) * 0 + 1
loss = lambda output, labels: output.mean()
fit()
# A new cell
class Model(torch.nn.Linear):
    def __init__(self): super().__init__(1, 1)
    def forward(self, x): return super().forward(x) * 0 + 2
loss = lambda output, labels: 10 * output.mean()
fit()
"""


def python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Raising(Net):
    def __init__(self, fault):
        super().__init__()
        self.fault, self.calls = fault, 0

    def forward(self, dense, user, item_id):
        self.calls += 1
        if os.environ["RANK"] == "1" and self.calls == 2:
            self.fault()
        return super().forward(dense, user, item_id)


class QuotaError(KeyError):
    def __init__(self, limit, used):
        super().__init__(f"{used} of {limit}")
        self.limit = limit


def test_an_exception_on_rank_1_reaches_the_caller_with_its_type_rank_and_line():
    def fault():
        raise QuotaError(3, 4)

    before = children(os.getpid())
    with pytest.raises(QuotaError) as caught:
        make_trainer(Raising(fault), num_workers=2).run()
    assert isinstance(caught.value, shoal.WorkerError)
    assert (caught.value.rank, caught.value.limit, caught.value.args) == (1, 3, ("4 of 3",))
    assert str(caught.value).startswith("at step 2, worker 1 (pid ")
    assert f'{__file__}", line {inspect.getsourcelines(fault)[1] + 1}, in fault\n    raise QuotaError' in str(
        caught.value
    )
    assert children(os.getpid()) == before


def test_an_exception_that_cannot_be_pickled_arrives_as_its_base():
    class LocalError(ZeroDivisionError):
        pass

    def fault():
        raise LocalError(threading.Lock())

    with pytest.raises(ZeroDivisionError, match=r"worker 1 .* failed: LocalError"):
        make_trainer(Raising(fault), num_workers=2).run()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: sys.exit(3), "failed: SystemExit"),
        (lambda: threading.Event().wait(), "made no progress for 3 s"),
    ],
)
def test_a_worker_that_dies_or_hangs_is_named(fault, message):
    with pytest.raises(shoal.WorkerError, match=rf"at step 2, worker 1 \(pid \d+\) {message}"):
        make_trainer(Raising(fault), num_workers=2, timeout=3, max_restarts=0).run()


def test_an_error_in_a_metric_or_callback_is_raised_as_it_is_and_the_best_model_is_saved():
    data = {"train": make_frame(), "validation": make_frame()}
    with pytest.raises(ZeroDivisionError):
        make_trainer(Net, data, metric_fns=[lambda *_: 1 / 0], out="run", num_workers=2).run()
    assert shoal.load("run", Net).predict(make_frame(3)).shape == (3,)


def test_workers_use_threads_after_the_caller_has():
    weights = torch.rand(600, 600, requires_grad=True)
    (weights @ weights).exp().sum().backward()

    class Busy(Net):
        def forward(self, dense, user, item_id):
            assert torch.get_num_threads() == 2
            torch.rand(600, 600).matmul(weights.detach()).exp()
            return super().forward(dense, user, item_id)

    assert make_trainer(Busy, num_threads=2, epochs=1, timeout=30).run().report["steps"] == 7


def test_many_fits_leave_no_process_thread_or_file():
    def resources_in_use():
        return (
            children(os.getpid()),
            len(os.listdir("/proc/self/fd")),
            Path("/proc/self/maps").read_text().count("/dev/zero"),
        )

    def fit():
        make_trainer(Net, num_workers=2, epochs=1).run()
        make_trainer(shoal.model.ctr.DeepFM, num_workers=2, epochs=1).run()

    fit()
    before = resources_in_use()
    for _ in range(5):
        fit()
    assert resources_in_use() == before


def test_code_from_the_command_line_trains_and_can_be_redefined():
    assert python("-c", DEFINE_AND_TRAIN) == "loss 1\nloss 20\n"


def test_a_script_without_a_main_guard_runs_once_and_workers_prints_arrive():
    script = 'print("start")' + DEFINE_AND_TRAIN.replace("* 0 + 1", "* 0 + (print('hi') or 1)")
    output = python(write("script.py", script))
    assert (output.count("start"), output.count("hi"), output.count("loss")) == (1, 1000, 2)


@pytest.mark.filterwarnings("ignore")
def test_a_notebook_trains_with_redefined_code_and_shows_a_bar(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(c) for c in DEFINE_AND_TRAIN.split("# A new cell")]
    )
    nbclient.NotebookClient(notebook, timeout=120, kernel_name="python3").execute()
    first, second = ("".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells)
    assert "loss 1\n" in first
    assert "loss 20\n" in second
    assert " rows/s" in second


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("module", ["shoal.model.ctr.DeepFM", "Stuck"])
def test_ctrl_c_raises_keyboard_interrupt_and_the_interpreter_trains_again(module, workers, clicks):
    script = f"""
        import pathlib, time, shoal, torch

        class Stuck(torch.nn.PReLU):
            def forward(self, x):
                pathlib.Path("started").touch()
                time.sleep(1000)

        class Start(shoal.Callback):
            def on_epoch_end(self, record):
                pathlib.Path("started").touch()

        def fit(module, **arguments):
            return shoal.NeuralNetTrainer(module, None, "{clicks}", num_workers={workers}, **arguments).run()

        try:
            fit({module}, epochs=10**6, callbacks=[Start()])
        except KeyboardInterrupt:
            print("interrupted")
        print(len(fit(shoal.model.ctr.DeepFM, epochs=2).history))
    """
    arguments = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_until(lambda: Path("started").exists() or process.poll() is not None, seconds=120)
            first_workers = children(process.pid)
            os.killpg(process.pid, signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted\n2\n"
            assert not any(map(is_running, first_workers))
        finally:
            process.kill()


def test_importing_loads_nothing_heavy_and_the_engine_trains_without_pytorch(clicks):
    script = f"""
        import sys, shoal
        print(sorted({{"numpy", "torch", "pyarrow", "ray", "tqdm"}} & set(sys.modules)))
        sys.modules["torch"] = None
        trainer = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, None, "{clicks}", optimizer="adam", num_workers=2)
        print(trainer.run().model.predict("{clicks}").shape)
    """
    assert python("-c", textwrap.dedent(script)) == "[]\n(12000,)\n"


@pytest.mark.parametrize(
    ("package", "call"),
    [("torch", "environ_validate(n_gpus=1)"), ("torch", "TorchTrainer(lambda: None).fit()"), ("mlflow", "mlflow")],
)
def test_what_needs_a_missing_package_says_how_to_install_it(package, call):
    script = f"""
        import sys, shoal
        sys.modules["{package}"] = None
        try:
            shoal.{call}
        except ModuleNotFoundError as error:
            print(error)
    """
    assert f"Shoal's extra named {package}" in python("-c", textwrap.dedent(script))


def test_the_package_offers_the_command():
    assert python("-m", "shoal", "--version") == f"shoal {shoal.__version__}\n"


@needs_real_data
def test_the_example_trains_on_the_small_criteo_sample():
    example = ROOT / "examples" / "python" / "deepfm.py"
    assert len(example.read_text().splitlines()) <= 20
    output = python(example, REAL_DATA / "criteo" / "criteo_mini.txt")
    assert "valid_roc_auc_score" in output
    assert "5 steps over 170 rows on 2 workers" in output
    (log,) = Path("shoal_results").glob("*/history.jsonl")
    assert len(log.read_text().splitlines()) == 5
