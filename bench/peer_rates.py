"""Prints a peer's rows a second in each of several settings, as JSON. They share a process, which is slow to start."""

import argparse
import functools
import json
import os
import tempfile
from pathlib import Path

from harness import isolate_for_ray
from workloads import WORKLOADS


def rate(peer: str, setting: str, share: float) -> float:
    import torch

    import torch_baseline

    name, precision, mode = setting.split(",")
    work, compiled = WORKLOADS[name].shortened(share), mode == "compiled"
    if compiled:
        # Or else a second shape would be compiled as one that varies, which is slower.
        torch.compiler.reset()
    if peer == "torchrec":
        import torchrec_baseline

        return torchrec_baseline.training_rate(work, precision, compiled)
    if peer == "deepctr":
        import deepctr_pipeline

        return deepctr_pipeline.training_rate(work)
    if peer == "torch-predicting":
        return torch_baseline.predicting_rate(work, precision, compiled)
    table = torch_baseline.JointTable(work)
    model = torch_baseline.TunedDeepFM(work, table)
    if compiled:
        model.compile_head()
    return torch_baseline.training_rate(work, model, table, precision)


def rates(args: argparse.Namespace) -> dict[str, float]:
    import torch

    torch.set_num_threads(args.threads)
    return {setting: rate(args.peer, setting, args.share) for setting in args.settings}


def print_from_ray_train(args: argparse.Namespace) -> None:
    """Its workers have ready tensors, which is faster than feeding them from Ray Data."""
    isolate_for_ray()
    # Ray then takes the loopback address, and does not look for a route to the outside.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray.train.torch

    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "rates.json")

        def work() -> None:
            figures = rates(args)
            if ray.train.get_context().get_world_rank() == 0:
                record.write_text(json.dumps(figures))

        ray.init("local", num_cpus=args.workers, include_dashboard=False, log_to_driver=False, _temp_dir=folder)
        ray.train.torch.TorchTrainer(
            work,
            scaling_config=ray.train.ScalingConfig(num_workers=args.workers),
            run_config=ray.train.RunConfig(storage_path=folder),
        ).fit()
        ray.shutdown()
        print(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["torch", "torch-predicting", "torchrec", "deepctr", "ray"])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--share", type=float, default=1, help="of a workload's steps")
    parser.add_argument("settings", nargs="+", help="such as small,fp32,eager or standard,bf16,compiled")
    args = parser.parse_args()
    # Spares the compiler a trial build and a new process for each instruction set that the CPU reports.
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    # Packs the weights once where no gradient is needed. As an option of `torch.compile` it comes too late for that.
    os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1" if args.peer == "torch-predicting" else "0")
    if args.peer == "ray":
        print_from_ray_train(args)
    else:
        from torch_baseline import print_from_workers

        print_from_workers(args.workers, functools.partial(rates, args))


if __name__ == "__main__":
    main()
