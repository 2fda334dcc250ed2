"""Generated rows whose label depends on pairs of ids, with a known best AUC."""

import numpy as np

_IDS = (30, 40, 20, 50, 10, 25)
_PAIRS = ((0, 1), (2, 3), (1, 4), (0, 5))
_FACTORS = 2


def write_planted(path: str, rows: int, seed: int) -> float:
    """Returns the AUC of the true probabilities. The seed picks the rows, and the signal is always the same."""
    truth, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    ids = np.stack([rng.integers(0, count, rows) for count in _IDS], 1)
    amount = rng.normal(size=rows)
    vectors = [truth.normal(size=(count, _FACTORS))[ids[:, i]] for i, count in enumerate(_IDS)]
    logits = 0.4 * amount - 1 + sum(0.25 * truth.normal(size=count)[ids[:, i]] for i, count in enumerate(_IDS))
    logits = logits + sum(0.6 * (vectors[a] * vectors[b]).sum(1) for a, b in _PAIRS)
    labels = rng.random(rows) < 1 / (1 + np.exp(-logits))
    header = ",".join(["label", "amount", *(f"C{i + 1}" for i in range(len(_IDS)))])
    np.savetxt(
        path,
        np.column_stack([labels, amount, ids]),
        ["%d", "%.4f", *["v%d"] * len(_IDS)],
        ",",
        header=header,
        comments="",
    )
    in_order = labels[np.argsort(logits)]
    return float(np.cumsum(~in_order)[in_order].sum() / (labels.sum() * (~labels).sum()))
