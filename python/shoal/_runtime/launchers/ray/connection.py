"""Starts Ray, or joins a cluster."""

from __future__ import annotations

import logging
import os
import socket
import urllib.parse
from collections.abc import Mapping
from typing import Any

import ray

from shoal import _core
from shoal._common.errors import InputError, ResourceError
from shoal._common.gpus import check_gpus
from shoal._common.reporting import warn
from shoal._common.resources import Cluster, is_ray_client
from shoal._compat.ray import client_address, isolated_start, last_started_address

_PROBE_SECONDS = 10
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_CLIENT_PORT = 10001
_ADVICE = (
    "Check that the cluster is up (ray status), that the host and port are its head's, and that no firewall is between."
    " ray:// takes the client server's port, usually 10001, and a plain address takes the head's own, usually 6379."
)


# A process has one connection to Ray, which outlasts calls of `environ_validate`. These say how Shoal made it.
_started_node: str | None = None
_joined_endpoint: str | None = None


def connect_by_flag(address: str, cpus: int | None = None) -> Cluster:
    """Connects to the cluster that `--cluster` names."""
    return connect(None if address == "local" else address, cpus, 0, {})


def connect(endpoint: str | None, cpus: int | None, gpus: int, arguments: Mapping[str, Any]) -> Cluster:
    """Uses the Ray that this process has, or joins the one at `endpoint`, or starts one on this machine."""
    global _started_node, _joined_endpoint
    arguments = dict(arguments)
    endpoint = arguments.pop("address", None) if endpoint is None else endpoint
    if endpoint is not None and not (isinstance(endpoint, str) and endpoint):
        raise InputError(f'cluster_endpoint must be "ray://host:10001", "host:6379" or "auto", but is {endpoint!r}.')
    if ray.is_initialized():
        _check_joined(endpoint, [name for name in arguments if name != "ignore_reinit_error"])
    elif endpoint in (None, "local"):
        _start(cpus, gpus, arguments)
        _started_node = ray.nodes()[0]["NodeID"]
    else:
        _join(endpoint, arguments)
        _joined_endpoint = endpoint
    is_own = [node["NodeID"] for node in ray.nodes()] == [_started_node]
    total = ray.cluster_resources()
    if gpus > total.get("GPU", 0):
        warn(f"n_gpus is {gpus}, but the cluster has {total.get('GPU', 0):g} now.")
    return Cluster(cpus or (int(total.get("CPU", 1)) if is_own else None), is_own)


def _check_joined(endpoint: str | None, ignored: list[str]) -> None:
    """Refuses an endpoint that cannot be the running Ray's, and warns about the arguments that have no effect."""
    if endpoint is not None and endpoint not in ("auto", "local", _joined_endpoint):
        is_own = _started_node == ray.nodes()[0]["NodeID"]
        if is_own or endpoint.startswith("ray://") != is_ray_client():
            raise InputError(f"this process already uses another Ray. Call ray.shutdown() before joining {endpoint}.")
        address = client_address() if is_ray_client() else ray.get_runtime_context().gcs_address
        if endpoint.removeprefix("ray://") != address:
            ignored = ["cluster_endpoint", *ignored]
    if ignored:
        warn(f"Ray is already running in this process, so {', '.join(ignored)} has no effect.")


def _start(cpus: int | None, gpus: int, arguments: Mapping[str, Any]) -> None:
    if gpus:
        check_gpus(gpus, "n_gpus")
    usual = {"num_cpus": cpus or _core.usable_cores(), "include_dashboard": False, "logging_level": logging.WARNING}
    with isolated_start():
        _init("local", {**usual, **({"num_gpus": gpus} if gpus else {}), **arguments})


def _join(endpoint: str, arguments: Mapping[str, Any]) -> None:
    address = endpoint
    if endpoint == "auto":
        address = os.environ.get("RAY_ADDRESS") or last_started_address(arguments) or ""
    if address not in ("", "auto"):
        _probe(address)
    _init(endpoint, {"logging_level": logging.WARNING, **arguments})


def _init(address: str, arguments: Mapping[str, Any]) -> None:
    try:
        ray.init(address, **arguments)
    except ConnectionAbortedError as error:
        ray.shutdown()
        cause = str(error).strip().splitlines()[-1]
        raise ResourceError(
            f"Ray at {address} was reached, but could not take this client. Try again. {cause}"
        ) from error
    except (ConnectionError, ray.exceptions.RayError) as error:
        ray.shutdown()
        raise ResourceError(f"cannot reach Ray at {address}: {str(error).strip()} {_ADVICE}") from error
    except (TypeError, ValueError, RuntimeError) as error:
        ray.shutdown()
        raise InputError(f"Ray did not start or connect: {error}") from error


def _probe(address: str) -> None:
    """Raises at once if no Ray answers at the address, where Ray itself would keep trying for minutes."""
    try:
        parts = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or (_CLIENT_PORT if parts.scheme else None)
    except ValueError:
        host = port = None
    if "://" in address and not address.startswith("ray://"):
        if not address.startswith("http"):
            return
        host = None
    if not host or not port:
        raise InputError(f'a cluster\'s address must be "ray://host:10001", "host:6379" or "auto", but is {address!r}.')
    try:
        with socket.create_connection((host, port), _PROBE_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true") or port == 443:
                return
            connection.sendall(_HTTP2_GREETING)
            fault = "" if connection.recv(4, socket.MSG_WAITALL)[3:] == b"\4" else "what listens there is not Ray"
    except OSError as error:
        fault = (error.strerror or "no answer came").lower()
    if fault:
        raise ResourceError(f"cannot reach Ray at {address}: {fault}. {_ADVICE}")
