"""Trains the baseline's module on `small` with two workers, of which one kills itself once.

Prints the seconds from then until the end of the step that it would have taken next.
"""

import argparse
import os
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

from workloads import WORKLOADS

SMALL = WORKLOADS["small"]


def after_step(folder: Path, rank: int, step: int, fatal_step: int) -> bool:
    """Returns whether the measurement is done."""
    killed = folder / "killed"
    if rank == 1 and step == fatal_step and not killed.exists():
        killed.write_text(str(time.time()))
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 1 and step == fatal_step + 1:
        (folder / "seconds").write_text(str(time.time() - float(killed.read_text())))
    return step > fatal_step


def with_shoal(kind: str, rows: str, folder: Path, fatal_step: int) -> None:
    import python_face
    import shoal

    class Killer(shoal.Callback):
        def on_step_end(self, step: shoal.callbacks.Step) -> bool:
            return after_step(folder, step.rank, step.step, fatal_step)

    model = (python_face.builtin if kind == "builtin" else python_face.module)(SMALL)
    common: dict[str, Any] = {"batch_size": SMALL.batch, "num_workers": 2, "num_threads": 1, "callbacks": [Killer()]}
    shoal.NeuralNetTrainer(dataset={"train": rows}, **model, **common).run()


def ray_worker(config: dict[str, Any]) -> None:
    """It saves a checkpoint at the very step of the kill, so Ray has nothing to repeat and no data to read."""
    import numpy as np
    import ray.train
    import ray.train.torch
    import torch

    from torch_baseline import JointTable, TunedDeepFM, make_batch

    torch.set_num_threads(1)
    rank = ray.train.get_context().get_world_rank()
    table = JointTable(SMALL)
    model = TunedDeepFM(SMALL, table)
    layers = [*model.deep.parameters(), *model.wide.parameters()]
    parts: list[Any] = [model, torch.optim.Adagrad([table.weight]), torch.optim.Adam(layers, fused=True)]
    step = 0
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as saved:
            step, *states = torch.load(Path(saved, "state.pt"))
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    module = ray.train.torch.prepare_model(model, parallel_strategy_kwargs={"broadcast_buffers": False})

    while not after_step(config["folder"], rank, step, config["fatal_step"]):
        sparse, dense, label = make_batch(SMALL, SMALL.batch // 2, np.random.default_rng([step, rank]))
        torch.autograd.backward(torch.nn.functional.binary_cross_entropy_with_logits(module(sparse, dense), label))
        for optimizer in parts[1:]:
            optimizer.step()
            optimizer.zero_grad()
        step += 1
        if step == config["fatal_step"]:
            with tempfile.TemporaryDirectory() as saved:
                if rank == 0:
                    torch.save([step, *(part.state_dict() for part in parts)], Path(saved, "state.pt"))
                ray.train.report({}, ray.train.Checkpoint.from_directory(saved) if rank == 0 else None)
            # Ray's controller must have heard of it before the kill.
            time.sleep(5)


def with_ray(folder: Path, fatal_step: int) -> None:
    import ray.train.torch

    ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, _temp_dir=str(folder))
    ray.train.torch.TorchTrainer(
        ray_worker,
        train_loop_config={"folder": folder, "fatal_step": fatal_step},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(
            storage_path=str(folder), failure_config=ray.train.FailureConfig(max_failures=1)
        ),
    ).fit()
    ray.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["builtin", "module", "ray"])
    parser.add_argument("rows")
    parser.add_argument("fatal_step", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.kind == "ray":
            with_ray(folder, args.fatal_step)
        else:
            with_shoal(args.kind, args.rows, folder, args.fatal_step)
        print((folder / "seconds").read_text())


if __name__ == "__main__":
    main()
