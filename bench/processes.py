"""What /proc says of other processes, for tests and benchmarks."""

from pathlib import Path


def _status(pid: int | str) -> tuple[str, int] | None:
    """A process's state and parent, or None if it is gone."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return None
    return state, int(parent)


def children(pid: int) -> list[int]:
    return sorted(int(p.name) for p in Path("/proc").glob("[0-9]*") if (_status(p.name) or "??")[1] == pid)


def is_running(pid: int) -> bool:
    return (_status(pid) or "Z")[0] != "Z"
