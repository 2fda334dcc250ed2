"""PyTorch's own process group among the workers."""

from __future__ import annotations

import contextlib
import datetime
import os
import socket
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from shoal import _core
from shoal._compat.error_texts import is_from_gloo
from shoal._compat.torch import collectives_begun, forget_inherited_groups, keeping_excepthook

_ECHO_SECONDS = 5
# The supervisor ends a worker that waits, and can say for whom.
_SUPERVISED_SECONDS = 7 * 86_400


class ProcessGroup:
    """One worker's. The last rank offers the `place` at which all meet.

    That is a port at its `address` or, with `sees_all`, a file without a name, to which nobody else has a way.
    """

    def __init__(self, address: str, rank: int, size: int, sees_all: bool = False) -> None:
        self._address, self._rank, self._size = address, rank, size
        self._listener: socket.socket | None = None
        self.rendezvous, self.has_joined = "", False
        if rank != size - 1 or size == 1:
            return
        if sees_all:
            # It lasts as long as this process, which is never the caller's.
            self.rendezvous = f"/proc/{os.getpid()}/fd/{os.memfd_create('shoal')}"
        else:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self._listener = socket.create_server((address, 0), family=family)
            self.rendezvous = f"{address} {self._listener.getsockname()[1]}"

    def join(self, place: str, backend: str, timeout: float, device: str = "cpu") -> None:
        """All workers call it together."""
        forget_inherited_groups()
        if interface := _core.interface_with(self._address):
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, interface)
        if device != "cpu":
            torch.cuda.set_device(device)
        else:
            # The recorder serves NCCL, and warns in the fork of a process that has had another rank.
            os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "0")
        patience = datetime.timedelta(seconds=timeout)
        store = self._open(place, patience)
        with keeping_excepthook():
            dist.init_process_group(backend, store=store, rank=self._rank, world_size=self._size, timeout=patience)
        self.has_joined = True

    def _open(self, place: str, patience: datetime.timedelta) -> Any:
        stores: Any = dist
        if place and not place.startswith("/"):
            (host, port), own = place.split(), self._listener and self._listener.detach()
            # In PyTorch 2.4, the store that is built on libuv cannot take over a listening socket.
            listening = {"master_listen_fd": own, "use_libuv": False}
            return stores.TCPStore(host, int(port), self._size, own is not None, patience, **listening)
        store = stores.FileStore(place, self._size) if place else stores.HashStore()
        store.set_timeout(patience)
        return store

    def collectives(self) -> int:
        """How many this worker has begun. Any thread may ask."""
        return collectives_begun() if self.has_joined else 0

    def leave(self) -> None:
        if self.has_joined and dist.is_initialized():
            dist.destroy_process_group()

    @staticmethod
    def is_connection_error(error: BaseException) -> bool:
        """A broken connection is most likely the echo of another worker's end."""
        return is_from_gloo(error) or isinstance(error, dist.DistError)


def join_group(run: _core.Run, exchange: _core.Exchange, lane: int, backend: str) -> None:
    """For the engine's workers. On one host it listens only on loopback."""
    membership = ProcessGroup(run.address or "127.0.0.1", run.first_worker + lane, run.all_workers)
    membership.join(exchange.all_gather(membership.rendezvous.encode())[-1].decode(), backend, _SUPERVISED_SECONDS)


@contextlib.contextmanager
def awaiting_cause() -> Iterator[None]:
    """Gives the engine's supervisor the time to find the worker that is lost."""
    try:
        yield
    except RuntimeError as error:
        if ProcessGroup.is_connection_error(error):
            time.sleep(_ECHO_SECONDS)
        raise
