"""What a strategy costs a host that has one worker and one server. Run it for the figures of a large run."""

from dataclasses import dataclass

from harness import print_table

KEY, STAMP, FLOAT = 8, 8, 4
INDEX_BYTES = 16  # For each row: a slot has 8, and one to two thirds of the slots are in use.


@dataclass(frozen=True)
class Run:
    hosts: int
    weights: int
    width: int
    ids: float  # Distinct ones in a worker's part of a batch.
    changed: float = 0.5  # The share of them that the step before changed.

    def layer_bytes(self) -> float:
        """Sent by a host in a step."""
        return self._abroad() * FLOAT * self.weights * 2

    def table_bytes(self, strategy: str) -> float:
        """Sent by a host in a step."""
        row = FLOAT * self.width
        if strategy == "allreduce":
            return (self.hosts - 1) * self.ids * (KEY + row)
        read_again = 0 if strategy == "ps-async" else self.changed * (4 + row)
        return self._abroad() * self.ids * (2 * (KEY + row) + read_again)

    def table_memory(self, strategy: str, rows: int) -> float:
        """With Adagrad, which keeps one number for each weight."""
        return (
            rows * (KEY + STAMP + 2 * FLOAT * self.width + INDEX_BYTES) / (1 if strategy == "allreduce" else self.hosts)
        )

    def _abroad(self) -> float:
        return (self.hosts - 1) / self.hosts


def main() -> None:
    run = Run(hosts=100, weights=493_000, width=17, ids=35_000)
    columns = {
        name: {
            "MB sent in a step, for layers": run.layer_bytes() / 1e6,
            "MB sent in a step, for tables": run.table_bytes(name) / 1e6,
            "GB of memory, for tables": run.table_memory(name, 10**10) / 1e9,
        }
        for name in ("allreduce", "sharded", "ps-sync", "ps-async")
    }
    print_table("Each of 100 hosts, by the tables' strategy", columns, ",.1f")


if __name__ == "__main__":
    main()
