"""Forms the `torch.distributed` process group of the workers."""

from __future__ import annotations

import contextlib
import datetime
import os
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from shoal import _core
from shoal._common.gpus import mig_instances
from shoal._compat.error_texts import is_from_gloo
from shoal._compat.torch import collectives_begun, forget_inherited_groups, keeping_excepthook

_BLAME_SECONDS = 5
# The engine's supervisor has its own timeout, and can name the worker that is late, so PyTorch's must not end first.
_SUPERVISED_SECONDS = 7 * 86_400


class ProcessGroup:
    """Joins one worker to PyTorch's default process group, at the `rendezvous` that the last rank offers.

    The rendezvous is a port at that rank's `address`. If all workers are children of one process (`sees_all`), it is
    on Linux an anonymous file instead, which no other user can open.
    """

    def __init__(self, address: str, rank: int, size: int, sees_all: bool = False) -> None:
        self._address, self._rank, self._size = address, rank, size
        self._listener: socket.socket | None = None
        self.rendezvous, self.has_joined = "", False
        if rank != size - 1 or size == 1:
            return
        if sees_all and sys.platform == "linux":
            # The file lasts as long as this process, which is never the caller's.
            self.rendezvous = f"/proc/{os.getpid()}/fd/{os.memfd_create('shoal')}"
        else:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self._listener = socket.create_server((address, 0), family=family)
            self.rendezvous = f"{address} {self._listener.getsockname()[1]}"

    def name_interface(self) -> None:
        """Tells Gloo and NCCL the interface by which the ranks have reached each other, unless the user has."""
        if interface := _core.interface_with(self._address):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if interface and "NCCL_SOCKET_IFNAME" not in os.environ:
            # Without the equals sign, NCCL takes the name for a prefix, so that eth1 would also mean eth10.
            os.environ["NCCL_SOCKET_IFNAME"] = f"={interface}"
            os.environ.setdefault("NCCL_SOCKET_FAMILY", "AF_INET6" if ":" in self._address else "AF_INET")

    def join(self, rendezvous: str, backend: str, timeout: float, device: str = "cpu") -> None:
        """Returns when all workers have joined."""
        forget_inherited_groups()
        self.name_interface()
        # NCCL does not connect MIG instances.
        backend = "gloo" if self._size > 1 and mig_instances() else backend
        if device != "cpu":
            torch.cuda.set_device(device)
        else:
            # The recorder serves NCCL, and warns in the fork of a process that has had another rank.
            os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "0")
        time_limit = datetime.timedelta(seconds=timeout)
        store = self._open_store(rendezvous, time_limit)
        with keeping_excepthook():
            dist.init_process_group(backend, store=store, rank=self._rank, world_size=self._size, timeout=time_limit)
        self.has_joined = True

    def _open_store(self, rendezvous: str, time_limit: datetime.timedelta) -> Any:
        stores: Any = dist
        if rendezvous and not rendezvous.startswith("/"):
            (host, port), own = rendezvous.split(), self._listener and self._listener.detach()
            # In PyTorch 2.4, the store that is built on libuv cannot take over a listening socket. 2.16 has no other.
            listening = {"master_listen_fd": own, **({"use_libuv": False} if torch.__version__ < "2.16" else {})}
            return stores.TCPStore(host, int(port), self._size, own is not None, time_limit, **listening)
        store = stores.FileStore(rendezvous, self._size) if rendezvous else stores.HashStore()
        store.set_timeout(time_limit)
        return store

    def collectives(self) -> int:
        """Returns how many collectives this worker has begun. Any thread may ask."""
        return collectives_begun() if self.has_joined else 0

    def leave(self) -> None:
        if self.has_joined and dist.is_initialized():
            dist.destroy_process_group()

    @staticmethod
    def is_connection_error(error: BaseException) -> bool:
        """Returns whether the error is a broken connection, whose likely cause is that another worker has ended."""
        return is_from_gloo(error) or isinstance(error, dist.DistError)


def join_group(run: _core.Run, exchange: _core.Exchange, replica: int, backend: str) -> None:
    """Joins a worker of the engine's loop to the process group. On one host, the group listens only on loopback."""
    group = ProcessGroup(run.address or "127.0.0.1", run.first_worker + replica, run.all_workers)
    group.join(exchange.all_gather(group.rendezvous.encode())[-1].decode(), backend, _SUPERVISED_SECONDS)


@contextlib.contextmanager
def delaying_connection_errors() -> Iterator[None]:
    """Delays a connection error, so that the engine's supervisor blames the lost worker and not this one."""
    try:
        yield
    except RuntimeError as error:
        if ProcessGroup.is_connection_error(error):
            time.sleep(_BLAME_SECONDS)
        raise
