"""The two benchmark workloads: DeepFM on Criteo-shaped rows, Adagrad on the table and Adam on the layers."""

from dataclasses import dataclass, replace

DENSE_COLUMNS = 13
# The distinct values in each categorical column of Criteo's display advertising set.
CRITEO_SIZES = (
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
)
DENSE_NAMES = [f"I{i + 1}" for i in range(DENSE_COLUMNS)]
SPARSE_NAMES = [f"C{i + 1}" for i in range(len(CRITEO_SIZES))]


@dataclass(frozen=True)
class Workload:
    name: str
    dim: int
    hidden: tuple[int, ...]
    batch: int
    most_ids: int
    steps: int

    @property
    def sizes(self) -> list[int]:
        return [min(size, self.most_ids) for size in CRITEO_SIZES]

    @property
    def rows(self) -> int:
        return self.steps * self.batch

    def shortened(self, share: float) -> "Workload":
        return replace(self, steps=max(2, round(self.steps * share)))


WORKLOADS = {
    "small": Workload("small", dim=8, hidden=(256, 128), batch=512, most_ids=100_000, steps=1000),
    "standard": Workload("standard", dim=16, hidden=(400, 400, 400), batch=4096, most_ids=1_000_000, steps=80),
}
