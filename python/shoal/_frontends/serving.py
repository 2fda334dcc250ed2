"""Serves a stored model over HTTP."""

import os

from shoal import _core
from shoal._common.checks import as_path, assign
from shoal._common.reporting import reporting
from shoal._common.signals import sigterm_as_exit


def serve(
    folder: str | os.PathLike[str],
    *,
    host: str | None = None,
    port: int | None = None,
    token: str | None = None,
    name: str | None = None,
    threads: int | None = None,
    max_rows: int | None = None,
    max_body: int | None = None,
    max_connections: int | None = None,
    timeout: float | None = None,
) -> None:
    """Does what `shoal serve` does, with its flags and their defaults, until Ctrl-C or SIGTERM.

    Those are raised as usual, once the requests that had begun are answered. By default the `token` is that of the
    environment variable SHOAL_TOKEN.
    """
    place = {"host": host, "port": port, "token": token, "name": name, "threads": threads}
    limits = {"max_rows": max_rows, "max_body": max_body, "max_connections": max_connections, "timeout": timeout}
    options = _core.ServeOptions()
    for key, value in {**place, **limits}.items():
        assign(options, key, value)
    with reporting(verbose=True) as (_, context), sigterm_as_exit(True):
        _core.serve(as_path(folder, "folder"), options, context)
