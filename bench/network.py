"""Hosts for tests and benchmarks: network namespaces on one bridge, with no way out."""

import atexit
import contextlib
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

SECRET = "the tests' own secret"
PORT = 29500
_CLONE_NEWNET = 0x40000000

Process = subprocess.Popen[str]


@functools.cache
def can_make_hosts() -> bool:
    command = ["unshare", "--net", "ip", "link", "add", "type", "bridge"]
    return shutil.which("unshare") is not None and subprocess.run(command, capture_output=True).returncode == 0


def isolate() -> None:
    """Moves this process, before it has threads, to a namespace that has only loopback.

    It also tells Ray and Arrow that they are on no cloud, whose addresses they would call.
    """
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    home = tempfile.mkdtemp(prefix="home-")
    atexit.register(shutil.rmtree, home)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", AWS_EC2_METADATA_DISABLED="true")


def address(host: int) -> str:
    return f"10.77.0.{host + 1}"


def rank_variables(rank: int, ranks: int, **others: object) -> dict[str, object]:
    usual = {"MASTER_ADDR": address(0), "MASTER_PORT": PORT, "SHOAL_SECRET": SECRET}
    return {**usual, "RANK": rank, "WORLD_SIZE": ranks, **others}


class Network(contextlib.ExitStack):
    """Each namespace lasts as long as a process that reads a pipe from this one, so none is ever left behind.

    With `delay_ms`, each packet takes that long, and up to half as long again, between a host and the bridge.
    """

    def __init__(self, hosts: int, delay_ms: float = 0) -> None:
        super().__init__()
        try:
            self._hub = self._new_namespace()
            self._hosts = [self._new_namespace() for _ in range(hosts)]
            self._ip(self._hub, "link add net up type bridge")
            for host, pid in enumerate(self._hosts):
                self._ip(self._hub, f"link add wire{host} up type veth peer name eth0 netns {pid}")
                self._ip(pid, "link set lo up", f"addr add {address(host)}/24 dev eth0", "link set eth0 up")
                end = self._delayed(host, delay_ms) if delay_ms else f"wire{host}"
                self._ip(self._hub, f"link set {end} master net")
        except BaseException:
            self.close()
            raise

    def start(
        self, host: int, command: Sequence[object], variables: Mapping[str, object] | None = None, **options: Any
    ) -> Process:
        """The process is killed when the network is closed."""
        environment = {**os.environ, **{name: str(value) for name, value in (variables or {}).items()}}
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self._spawn([*self._inside(self._hosts[host]), *command], env=environment, **{**piped, **options})

    def attach(self, host: int) -> None:
        """Makes this process's own namespace, which must be private, that host."""
        self._ip(self._hub, f"link add wire{host} up master net type veth peer name eth{host} netns {os.getpid()}")
        self.callback(self._ip, os.getpid(), f"link delete eth{host}")
        self._ip(os.getpid(), f"addr add {address(host)}/24 dev eth{host}", f"link set eth{host} up")

    def cut(self, host: int) -> None:
        self._ip(self._hub, f"link set wire{host} down")

    def mend(self, host: int) -> None:
        self._ip(self._hub, f"link set wire{host} up")

    def bytes_sent(self, host: int) -> int:
        """As the kernel counts them, with all headers."""
        return self._interface_counters(host)[8]

    def bytes_received(self, host: int) -> int:
        return self._interface_counters(host)[0]

    def segments_sent(self, host: int) -> int:
        """Those of TCP that carry new data."""
        names, values = Path(f"/proc/{self._hosts[host]}/net/netstat").read_text().splitlines()[:2]
        return int(values.split()[names.split().index("TCPOrigDataSent")])

    def use_largest_packets(self) -> None:
        """Lets a packet hold 64 KB, so that a smaller message is one segment."""
        for host, pid in enumerate(self._hosts):
            self._ip(self._hub, f"link set wire{host} mtu 65535")
            self._ip(pid, "link set eth0 mtu 65535")

    def _interface_counters(self, host: int) -> list[int]:
        lines = Path(f"/proc/{self._hosts[host]}/net/dev").read_text().splitlines()
        return next([*map(int, line.split()[1:])] for line in lines if line.split()[0] == "eth0:")

    def tcp_ports(self, host: int) -> list[tuple[str, ...]]:
        """The addresses and ports on which something listens."""
        listing = subprocess.check_output([*self._inside(self._hosts[host]), "ss", "-Hltn"], text=True)
        return sorted(tuple(line.split()[3].rsplit(":", 1)) for line in listing.splitlines())

    def _spawn(self, command: Sequence[object], **options: Any) -> Process:
        process = self.enter_context(subprocess.Popen([str(word) for word in command], **options))
        self.callback(process.kill)
        return process

    def _new_namespace(self) -> int:
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = self._spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert holder.stdout
        assert holder.stdout.readline() == "\n"
        return holder.pid

    @staticmethod
    def _inside(pid: int) -> list[str]:
        return ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def _ip(self, pid: int, *commands: str) -> None:
        subprocess.run([*self._inside(pid), "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def _is_plugged(self, tap: str) -> bool:
        return "LOWER_UP" in subprocess.check_output([*self._inside(self._hub), "ip", "link", "show", tap], text=True)

    def _delayed(self, host: int, delay_ms: float) -> str:
        """Returns the far end of a slow wire. It runs in user space, because not every kernel has netem."""
        near, far, side = f"near{host}", f"far{host}", f"side{host}"
        for tap in (near, far):
            self._ip(self._hub, f"tuntap add {tap} mode tap", f"link set {tap} up")
        self._ip(
            self._hub,
            f"link add {side} up type bridge",
            *(f"link set {end} master {side}" for end in (near, f"wire{host}")),
        )
        switch = Path(self.enter_context(tempfile.TemporaryDirectory())) / "switch"
        quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._spawn([*self._inside(self._hub), "vde_switch", "--hub", "--tap", near, "--sock", switch], **quiet)
        wire = [*self._inside(self._hub), "wirefilter", "-v", f"{switch}:tap://{far}"]
        wire += ["-d", f"{delay_ms * 1.25}+{delay_ms * 0.25}"]
        process, deadline = None, time.monotonic() + 20
        while not process or process.poll() is not None or not self._is_plugged(far):
            assert time.monotonic() < deadline, "the slow wire did not come up"
            # It gives up if the switch has made its socket, but does not listen yet.
            if (switch / "ctl").exists() and (not process or process.poll() is not None):
                process = self._spawn(wire, **quiet)
            time.sleep(0.05)
        return far


def finish(processes: Sequence[Process], seconds: float = 120) -> list[subprocess.CompletedProcess[str]]:
    """Waits for all."""
    outputs = [process.communicate(timeout=seconds) for process in processes]
    return [
        subprocess.CompletedProcess(each.args, each.returncode, *texts)
        for each, texts in zip(processes, outputs, strict=True)
    ]
