"""Workers are forks where that is safe, and otherwise new processes. Each script runs in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap
import threading

import pytest
from torch import nn, optim

import shoal
from support import wait_until, write

# A fork sees `builtins.is_caller`, and a new process does not.
PRELUDE = """
import builtins, os, sys, threading, warnings
import numpy as np
import shoal
builtins.is_caller = True
def how():
    return "fork" if hasattr(builtins, "is_caller") else "new"
def on_two_workers(function, **more):
    options = {"scaling_config": {"num_workers": 2}, "timeout": 60, "max_restarts": 0, "verbose": False, **more}
    return shoal.DataParallelTrainer(function, **options).fit().values
"""
POLARS = """
import polars as pl
def groups():
    return pl.DataFrame({"a": np.arange(10**5) % 7}).group_by("a").len().height
groups()
frame = pl.DataFrame({"label": [0, 1] * 50, "x": [1.0, 2.0] * 50})
"""
MODULE = """
import torch
class Model(torch.nn.Linear):
    def __init__(self, look):
        super().__init__(1, 1)
        self.look = look
        self.register_buffer("seen", torch.zeros(()))
    def forward(self, x):
        self.seen.fill_(self.look())
        return super().forward(x).sigmoid()
def seen_in_training(look, data):
    module = Model(look)
    shoal.NeuralNetTrainer(module, None, {"train": data}, epochs=1, num_workers=2, timeout=60, verbose=False).run()
    return int(module.seen)
"""


def output_of(*parts, **variables):
    script = write("script.py", "\n".join(map(textwrap.dedent, (PRELUDE, *parts))))
    arguments = [sys.executable, "-W", "error", "-W", "ignore:2 threads will share", script]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=200, env={**os.environ, **variables})
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def test_a_function_gets_new_processes_only_if_it_uses_polars_too():
    write("helpers.py", "factor = 1\ndef count():\n    import polars\n    return factor * len(polars.Series([1, 2]))")
    script = """
        import helpers
        helpers.factor = 10
        def rows():
            return how(), sum(len(batch["x"]) for batch in shoal.train.get_dataset_shard().iter_batches())
        print(on_two_workers(rows, datasets={"train": frame}))
        print(on_two_workers(lambda: (rows(), groups()), datasets={"train": frame}))
        print(on_two_workers(lambda: (how(), helpers.count())))
    """
    assert output_of(POLARS, script) == [
        "[('fork', 50), ('fork', 50)]",
        "[(('new', 50), 7), (('new', 50), 7)]",
        "[('new', 20), ('new', 20)]",
    ]


def test_new_processes_have_one_copy_of_each_module_with_the_callers_globals():
    helpers = """
        import threading
        lock, rate, table, MISSING = threading.Lock(), 0.1, None, object()
        def fill(value=MISSING):
            global table
            table = rate if value is MISSING else value
    """
    write("helpers.py", textwrap.dedent(helpers))
    script = """
        import pathlib, helpers, torch
        sys.path.append(pathlib.Path("elsewhere"))
        helpers.rate = 0.5
        torch.set_default_dtype(torch.float64)
        def work():
            import helpers as again
            helpers.fill()
            return how(), again.table, torch.zeros(1).dtype
        print(on_two_workers(work, scaling_config={"num_workers": 1}))
        seen = []
        on_two_workers(lambda: seen.append(how()), rank_0_in_caller=True)
        print(seen)
    """
    assert output_of(script, SHOAL_START_METHOD="spawn") == ["[('new', 0.5, torch.float64)]", "['fork']"]


def test_metrics_stay_in_the_caller_and_a_pipe_is_read_by_it():
    script = """
        import pathlib
        class Count(shoal.Callback):
            def on_step_end(self, step):
                assert how() == expected and pl
        def train(data):
            sizes = {"rows": lambda labels, _: seen.append(len(labels))}
            arguments = {"metric_fns": sizes, "callbacks": [Count()], "epochs": 1, "timeout": 60}
            sets = {"train": data, "validation": frame}
            shoal.NeuralNetTrainer(shoal.model.ctr.LR, dataset=sets, verbose=False, **arguments).run()
        seen, expected = [], "new"
        train(frame)
        os.mkfifo("pipe")
        write = threading.Thread(target=pathlib.Path("pipe").write_text, args=[frame.write_csv()])
        write.start()
        expected = "fork"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            train("pipe")
        print(seen, "a pipe cannot reach workers" in str(caught[0].message))
    """
    assert output_of(POLARS, script) == ["[100, 100] True"]


def test_a_module_on_a_polars_frame_is_forked_unless_it_uses_polars_itself():
    script = """
        print(seen_in_training(lambda: how() == "fork", frame))
        print(seen_in_training(groups, frame))
    """
    assert output_of(POLARS, MODULE, script) == ["1", "7"]


def test_code_that_cannot_be_pickled_is_forked_with_a_warning_and_a_hang_in_it_is_named():
    script = """
        lock = threading.Lock()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(on_two_workers(lambda: (how(), pl.__name__, lock.locked())))
            try:
                on_two_workers(lambda: (groups(), lock.locked()), timeout=2)
            except shoal.WorkerError as error:
                print(error)
        print(caught[0].message)
    """
    values, error, warning = output_of(POLARS, script)
    assert values == "[('fork', 'polars', False), ('fork', 'polars', False)]"
    assert "script.py:" in error
    assert "has stood still inside Polars for 2 s. That library hangs in a fork" in error
    assert "both this process and the workers' code use Polars" in warning
    assert "cannot be pickled: cannot pickle '_thread.lock' object" in warning


def test_trials_whose_metric_uses_polars_get_new_processes_and_a_hang_in_a_fork_is_named():
    script = """
        def search(**more):
            trainer = shoal.NeuralNetTrainer(
                shoal.model.ctr.LR, dataset=frame, epochs=2, metric_fns={"groups": lambda *_: groups()}, **more
            )
            return shoal.tune.Tuner(trainer, param_space={"seed": shoal.tune.grid_search([1, 2])}, verbose=False).fit()
        print([trial.metrics["valid_groups"] for trial in search()])
        os.environ["SHOAL_START_METHOD"] = "fork"
        warnings.simplefilter("ignore")
        print(["stood still inside Polars for 2 s" in trial.error for trial in search(timeout=2)])
    """
    assert output_of("import shoal.tune", POLARS, script) == ["[7, 7]", "[True, True]"]


def test_forks_wait_for_a_thread_inside_numpy_and_give_way_to_one_that_never_rests():
    script = """
        import hashlib
        rows = {"label": [0, 1] * 50, "x": [1.0, 2.0] * 50}
        def train():
            trainer = shoal.NeuralNetTrainer(shoal.model.ctr.LR, dataset=rows, epochs=1, num_workers=2, verbose=False)
            return trainer.run().model.predict(rows)
        def multiply(a=np.ones((300, 300))):
            while not has_ended:
                a @ a
        expected, has_ended = train(), False
        threading.Thread(target=multiply, daemon=True).start()
        print(all((train() == expected).all() for _ in range(10)))
        has_ended = True
        threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 2**31 - 1), daemon=True).start()
        print((train() == expected).all(), on_two_workers(how), flush=True)
        os._exit(0)
    """
    assert output_of(script) == ["True", "True ['new', 'new']"]


def test_once_cuda_is_started_workers_are_new_processes():
    """A stand-in for the driver answers as the real one does: with error 3 until `cuInit` is called."""
    source = (
        'int status = 3; extern "C" { int cuInit() { return status = 0; } int cuDeviceGetCount() { return status; } }'
    )
    compile_driver = ["c++", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "driver.so", write("d.cpp", source)]
    subprocess.run(compile_driver, check=True)
    script = """
        import ctypes
        driver = ctypes.CDLL("./driver.so")
        print(on_two_workers(how))
        driver.cuInit()
        print(on_two_workers(how))
    """
    assert output_of(script) == ["['fork', 'fork']", "['new', 'new']"]


def test_the_variable_forces_new_processes_and_refuses_what_cannot_reach_them(monkeypatch):
    def fit(function):
        return shoal.DataParallelTrainer(function, verbose=False).fit().values

    monkeypatch.setenv("SHOAL_START_METHOD", "spawn")
    assert fit(lambda: ("pytest" in sys.modules, sys.argv)) == [(False, sys.argv)]
    lock = threading.Lock()
    with pytest.raises(shoal.InputError, match="one of them cannot be pickled"):
        fit(lambda: lock.locked())
    monkeypatch.setenv("SHOAL_START_METHOD", "spwan")
    with pytest.raises(shoal.InputError, match=r"there is no SHOAL_START_METHOD 'spwan'\. Did you mean 'spawn'"):
        fit(print)


def test_a_function_that_names_a_module_of_a_class_of_its_own_reaches_new_processes():
    script = """
        import torch
        from torch.backends import cudnn
        os.environ["SHOAL_START_METHOD"] = "spawn"
        print(on_two_workers(lambda: (how(), cudnn is torch.backends.cudnn)))
    """
    assert output_of(script) == ["[('new', True), ('new', True)]"]


def test_a_step_trainer_keeps_its_workers_when_the_thread_that_made_it_ends():
    made = []

    def make():
        trainer = shoal.StepTrainer(
            lambda config: nn.Linear(1, 1), None, lambda model, config: optim.SGD(model.parameters()), num_workers=2
        )
        made.extend([trainer, trainer.apply_all_workers(os.getpid)])

    threads = threading.active_count()
    maker = threading.Thread(target=make)
    maker.start()
    maker.join()
    wait_until(lambda: not os.path.exists(f"/proc/self/task/{maker.native_id}"))
    with made[0] as trainer:
        assert trainer.apply_all_workers(os.getpid) == made[1]
    wait_until(lambda: threading.active_count() == threads)
