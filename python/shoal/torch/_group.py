"""PyTorch's own process group among the workers, for NCCL and for TorchRec."""

from __future__ import annotations

import contextlib
import datetime
import os
import socket
import time
from collections.abc import Iterator

import torch.distributed as dist

from shoal import _core

_ECHO_SECONDS = 5
# The supervisor ends a worker that waits, and can say for whom.
_PATIENCE = datetime.timedelta(days=7)
_inherited: list[object] = []


def join_group(run: _core.Run, exchange: _core.Exchange, lane: int, backend: str) -> None:
    """All workers call it together. On one host it listens only on loopback."""
    _forget_inherited()
    address, number = run.address or "127.0.0.1", run.first_worker + lane
    if interface := _core.interface_with(address):
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, interface)
    listener = None
    if number == 0:
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    own = f"{address} {listener.getsockname()[1]}" if listener else ""
    host, port = exchange.all_gather(own.encode())[0].decode().split()
    store = dist.TCPStore(  # type: ignore[attr-defined]
        host,
        int(port),
        run.all_workers,
        number == 0,
        _PATIENCE,
        master_listen_fd=listener.detach() if listener else None,
    )
    dist.init_process_group(backend, store=store, rank=number, world_size=run.all_workers, timeout=_PATIENCE)


def _forget_inherited() -> None:
    """The caller's groups lack their threads in a fork, so they can be neither used nor destroyed."""
    if not dist.is_initialized():
        return
    c10d = dist.distributed_c10d
    world = c10d._world
    for known in (world.pg_map, world.pg_names, world.pg_group_ranks, world.pg_backend_config, world.tags_to_pg):
        _inherited.append(dict(known))
        known.clear()
    c10d._update_default_pg(None)
    c10d._unregister_all_process_groups()  # type: ignore[attr-defined]


@contextlib.contextmanager
def awaiting_cause() -> Iterator[None]:
    """A broken connection is most likely the echo of a lost worker, which the supervisor gets the time to find."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            time.sleep(_ECHO_SECONDS)
        raise
