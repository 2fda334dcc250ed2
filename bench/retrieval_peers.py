"""Runs one of retrieval's peers on two cores, on the files that retrieval.py has written, and prints its figures."""

import json
import sys
import time
from typing import Any

import numpy as np
import pandas as pd

DIM, BATCH, NEGATIVES, TEMPERATURE = 64, 256, 128, 0.1
PEER_SETTINGS: dict[str, dict[str, Any]] = {
    "ALS, 64 factors": {"factors": 64, "alpha": 100, "regularization": 30, "iterations": 8},
    "ALS, 256 factors": {"factors": 256, "alpha": 100, "regularization": 100, "iterations": 8},
    "BPR, 64 factors": {"factors": 64, "learning_rate": 0.05, "regularization": 0.0005, "iterations": 200},
}


def implicit_curve(name: str) -> list[tuple[float, float]]:
    """Returns the seconds of training so far and the recall at 20, at eight points of the run."""
    import implicit
    import scipy.sparse
    import threadpoolctl

    log, test = pd.read_csv("gowalla-train.csv"), pd.read_csv("gowalla-test.csv")
    seen = scipy.sparse.csr_matrix((np.ones(len(log), np.float32), (log["user"], log["item"])))
    chosen = test.groupby("user")["item"].agg(set)
    settings, seconds, began_at = PEER_SETTINGS[name], 0.0, 0.0
    curve: list[tuple[float, Any]] = []

    def after_iteration(iteration: int, *_: Any) -> None:
        nonlocal seconds, began_at
        seconds += time.perf_counter() - began_at
        if (iteration + 1) % (settings["iterations"] // 8) == 0:
            tops = model.recommend(chosen.index.to_numpy(), seen[chosen.index], 20)[0]
            curve.append(
                (seconds, np.mean([len(own & set(top)) / len(own) for own, top in zip(chosen, tops, strict=True)]))
            )
        began_at = time.perf_counter()

    # The package has threads of its own, and asks for this.
    threadpoolctl.threadpool_limits(1, "blas")
    kind = implicit.als.AlternatingLeastSquares if "ALS" in name else implicit.bpr.BayesianPersonalizedRanking
    model = kind(**settings, num_threads=2, random_state=0, use_gpu=False)
    began_at = time.perf_counter()
    model.fit(seen, show_progress=False, callback=after_iteration)
    return curve


def pytorch_speeds() -> dict[str, float]:
    """Returns the rows a second of the same towers and loss, with sparse gradients and the batches ready in memory.

    The optimizer is SGD, which is PyTorch's fastest and does less than Shoal's.
    """
    import torch
    from torch.nn import functional

    log = torch.tensor(pd.read_csv("gowalla-train.csv").sample(frac=1, random_state=0).to_numpy())
    counts = log[:, 1].bincount()
    offsets = -(BATCH * counts / len(log) + NEGATIVES / len(counts)).log()
    users, items = (torch.nn.Embedding(int(each.max()) + 1, DIM, sparse=True) for each in log.T)
    optimizer = torch.optim.SGD([users.weight, items.weight], 1.0)
    own = torch.arange(BATCH)
    is_own = own[:, None] == torch.arange(BATCH + NEGATIVES)

    def loss_of(of_users: Any, of_items: Any, candidates: Any) -> Any:
        logits = functional.normalize(of_users) / TEMPERATURE @ functional.normalize(of_items).T
        added = torch.where(candidates[:BATCH, None] == candidates, -torch.inf, offsets[candidates])
        return functional.cross_entropy(logits + added.masked_fill_(is_own, 0), own)

    def speed_of(loss: Any, threads: int, steps: int = 1000) -> float:
        torch.set_num_threads(threads)
        for step, batch in enumerate(torch.split(log, BATCH)[: 20 + steps]):
            if step == 20:
                began_at = time.perf_counter()
            candidates = torch.cat([batch[:, 1], torch.randint(len(counts), (NEGATIVES,))])
            optimizer.zero_grad()
            loss(users(batch[:, 0]), items(candidates), candidates).backward()
            optimizer.step()
        return steps * BATCH / (time.perf_counter() - began_at)

    losses = {"PyTorch": loss_of, "PyTorch, compiled": torch.compile(loss_of)}
    return {name: max(speed_of(loss, threads) for threads in (2, 1)) for name, loss in losses.items()}


def faiss_search() -> tuple[float, float]:
    """Returns the seconds of the search, and the sum of the scores that it found."""
    import faiss

    users, items = np.load("user.npy"), np.load("item.npy")
    faiss.omp_set_num_threads(2)
    index = faiss.IndexFlatIP(items.shape[1])
    index.add(items)
    began_at = time.perf_counter()
    scores = index.search(users, 20)[0]
    return time.perf_counter() - began_at, scores.sum(dtype=float)


if __name__ == "__main__":
    peers: dict[str, Any] = {"implicit": implicit_curve, "pytorch": pytorch_speeds, "faiss": faiss_search}
    print(json.dumps(peers[sys.argv[1]](*sys.argv[2:])))
