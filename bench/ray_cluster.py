"""A Ray cluster for tests, whose nodes are the hosts of a `Network`. Call `isolate` first."""

import contextlib
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from network import Network, Process, address

RAY = Path(sys.executable).with_name("ray")
_VARIABLES = {
    "RAY_AUTH_MODE": "token",
    # With gRPC's fork handlers, the server that the head starts for each client sometimes dies.
    "GRPC_ENABLE_FORK_SUPPORT": 0,
    # Ray's own settings take up to a minute to give up on a node.
    "RAY_health_check_period_ms": 1000,
    "RAY_health_check_timeout_ms": 4000,
    "RAY_health_check_failure_threshold": 3,
}
# A node has its own processes, which all end with the first. It sees an empty folder in place of each that is named.
_MACHINE = ("setpriv", "--pdeathsig", "KILL", "unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c")
_HIDING = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; cd /; exec "$@"'


def _takes_clients() -> bool:
    """The head starts its server for clients in the background."""
    with socket.socket() as probe:
        return probe.connect_ex((address(0), 10001)) == 0


class RayCluster(contextlib.ExitStack):
    """Host 0 is the head. This process is one more host, on which no node runs.

    Args:
        hidden: Folders that the nodes do not see.
    """

    client_address = f"ray://{address(0)}:10001"
    head_address = f"{address(0)}:6379"

    def __init__(self, hosts: int, hidden: Sequence[Path], variables: Mapping[str, object]) -> None:
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ray-")))
        (self._folder / "ray").mkdir()
        token = Path.home() / ".ray" / "auth_token"
        if not token.exists():
            token.parent.mkdir(exist_ok=True)
            token.write_text(secrets.token_hex(32))
        self.network = self.enter_context(Network(hosts))
        self.network.attach(hosts)
        self._hidden, self.variables = [*hidden, self._folder / "ray"], {**_VARIABLES, **variables}
        self._nodes: dict[int, Process] = {}

    def start_node(self, host: int, *flags: object, cpus: int = 1, **variables: object) -> None:
        """Returns when it has joined."""
        role = [
            "--head",
            "--temp-dir",
            self._folder / "ray",
            "--disable-usage-stats",
            "--ray-client-server-port",
            10001,
        ]
        command = [RAY, "start", "--block", "--num-cpus", cpus, "--object-store-memory", 200 << 20, *flags]
        command += ["--node-ip-address", address(host), *(["--address", self.head_address] if host else role)]
        log = self._folder / f"node{host}.log"
        with log.open("w") as output:
            self._nodes[host] = node = self.network.start(
                host,
                [*_MACHINE, _HIDING, "node", *self._hidden, "--", *command],
                {**self.variables, **variables, "PYTHONUNBUFFERED": 1},
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        deadline = time.monotonic() + 120
        while "will now block" not in log.read_text() or (host == 0 and not _takes_clients()):
            assert node.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    def kill_node(self, host: int) -> None:
        node = self._nodes.pop(host)
        node.kill()
        node.wait()
