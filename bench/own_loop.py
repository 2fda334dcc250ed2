"""Measures `TorchTrainer` beside plain DDP and Ray Train: one function, the tuned module, two workers of one thread."""

import json
import logging
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import HERE, Command, isolate_for_ray, medians, print_table, run_parts
from network import can_make_hosts
from workloads import WORKLOADS


def loop(config: dict[str, Any]) -> None:
    import numpy as np
    import torch

    from torch_baseline import WARM_UP_STEPS, JointTable, TunedDeepFM, make_batch

    work, rank = WORKLOADS[config["workload"]], torch.distributed.get_rank()
    torch.set_num_threads(1)
    table = JointTable(work)
    model = TunedDeepFM(work, table)
    layers = [each for each in model.parameters() if each is not table.weight]
    optimizers = [torch.optim.Adagrad([table.weight]), torch.optim.Adam(layers, fused=True)]
    module, random = config["prepare"](model), np.random.default_rng(rank)
    ends = []
    for ids, dense, label in [
        make_batch(work, work.batch // 2, random) for _ in range(WARM_UP_STEPS + config["steps"])
    ]:
        torch.autograd.backward(torch.nn.functional.binary_cross_entropy_with_logits(module(ids, dense), label))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        ends.append(time.time())
    if rank == 0:
        rate = config["steps"] * work.batch / (ends[-1] - ends[WARM_UP_STEPS - 1])
        Path(config["record"]).write_text(json.dumps({"first_step_at": ends[0], "rows_per_second": rate}))


def measured(fit: Callable[[dict[str, Any]], object], workload: str, steps: int) -> dict[str, float]:
    record, called_at = Path("record.json").resolve(), time.time()
    fit({"workload": workload, "steps": steps, "record": record})
    figures: dict[str, float] = json.loads(record.read_text())
    return {**figures, "seconds": figures["first_step_at"] - called_at}


def with_shoal(config: dict[str, Any], **wrapping: Any) -> None:
    import shoal

    config = {**config, "prepare": lambda model: shoal.train.prepare_model(model, **wrapping)}
    shoal.TorchTrainer(loop, config, {"num_workers": 2}, verbose=False).fit()


def with_shoal_and_ddp(config: dict[str, Any]) -> None:
    with_shoal(config, parallel_strategy_kwargs={"broadcast_buffers": False})


def with_ray_train(config: dict[str, Any]) -> None:
    import ray.train.torch

    def prepare(model: Any) -> Any:
        return ray.train.torch.prepare_model(model, parallel_strategy_kwargs={"broadcast_buffers": False})

    ray.train.torch.TorchTrainer(
        loop,
        train_loop_config={**config, "prepare": prepare},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(Path.cwd())),
    ).fit()


def in_new_process(function: str, workload: str, steps: int) -> list[str]:
    call = f"measured({function}, {workload!r}, {steps})"
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path[0] = {str(HERE)!r}; import torch; from own_loop import *; print(json.dumps({call}))",
    ]


def throughput(rounds: int) -> None:
    columns = {}
    for name, work in WORKLOADS.items():
        commands: dict[str, Command] = {
            "Plain DDP": [sys.executable, HERE / "torch_baseline.py", name, "--workers", 2],
            "TorchTrainer": in_new_process("with_shoal", name, work.steps),
            "TorchTrainer with DDP": in_new_process("with_shoal_and_ddp", name, work.steps),
        }
        columns[name] = medians(commands, "rows_per_second", rounds)
    print_table("Rows a second", columns, ",.0f")
    ratios = {name: {row: each / rates["Plain DDP"] for row, each in rates.items()} for name, rates in columns.items()}
    print_table("Over plain DDP", ratios, ".2f")


def start(rounds: int) -> None:
    """From the call of `fit`, in a script that has imported PyTorch. Ray is up before its clock starts."""
    if not can_make_hosts():
        sys.exit("Only root can make the network namespace in which Ray runs.")
    isolate_for_ray()
    import ray.train.torch

    import shoal

    shoal.environ_validate(n_cpus=2, backend="ray", log_to_driver=False)
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    trials: dict[str, Callable[[], Any]] = {
        "Ray Train": lambda: measured(with_ray_train, "small", 1),
        "TorchTrainer on that Ray": lambda: measured(with_shoal, "small", 1),
        "TorchTrainer": lambda: json.loads(subprocess.check_output(in_new_process("with_shoal", "small", 1))),
    }
    runs = [{name: trial()["seconds"] for name, trial in trials.items()} for _ in range(rounds)]
    ray.shutdown()
    seconds = {name: statistics.median(each[name] for each in runs) for name in trials}
    shares = {name: each / seconds["Ray Train"] for name, each in seconds.items()}
    print_table("To the first step", {"seconds": seconds, "of Ray Train's": shares}, ".2f")


if __name__ == "__main__":
    run_parts(__doc__, (throughput, start))
