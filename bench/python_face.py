"""Shoal's Python trainer on two workers of one thread. Prints its report as JSON."""

import argparse
import json
import os
import signal
import time
from typing import Any

import shoal
from workloads import DENSE_COLUMNS, WORKLOADS, Workload


def builtin(work: Workload) -> dict[str, Any]:
    dense = [shoal.DenseFeat(f"I{i + 1}") for i in range(DENSE_COLUMNS)]
    sparse = [shoal.SparseFeat(f"C{i + 1}", work.dim) for i in range(len(work.sizes))]
    return {"module": shoal.model.ctr.DeepFM(dense, sparse, work.hidden)}


def module(work: Workload) -> dict[str, Any]:
    """The baseline's own module, with nothing changed but its table."""
    import torch

    from torch_baseline import TunedDeepFM

    return {
        "module": TunedDeepFM(work, shoal.torch.Embedding(work.dim + 1, optimizer=torch.optim.Adagrad)),
        "dataset_options": {"inputs": ["keys", "dense"]},
        "loss_fn": torch.nn.BCEWithLogitsLoss(),
        "optimizer": torch.optim.Adam,
        "optimizer_args": {"fused": True},
    }


class Interrupt(shoal.Callback):
    """Sends Ctrl-C to this process a moment after the first epoch."""

    sent_at = 0.0

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        if record["epoch"] == 1:
            delay = 0.2
            self.sent_at = time.perf_counter() + delay
            signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
            signal.setitimer(signal.ITIMER_REAL, delay)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("rows")
    parser.add_argument("kind", choices=["builtin", "module"])
    parser.add_argument("--interrupt", action="store_true", help="print the seconds that Ctrl-C takes instead")
    args = parser.parse_args()
    work = WORKLOADS[args.workload]
    interrupt = Interrupt()
    arguments = (builtin if args.kind == "builtin" else module)(work)
    arguments |= {"epochs": 10**9, "callbacks": [interrupt]} if args.interrupt else {"epochs": 1}
    trainer = shoal.NeuralNetTrainer(
        dataset={"train": args.rows}, batch_size=work.batch, num_workers=2, num_threads=1, **arguments
    )
    try:
        print(json.dumps(trainer.run().report))
    except KeyboardInterrupt:
        if not args.interrupt:
            raise
        print(time.perf_counter() - interrupt.sent_at)


if __name__ == "__main__":
    main()
