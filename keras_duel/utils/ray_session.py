"""Starts a Ray instance that stays on this machine, or connects to a cluster."""

import contextlib
import ipaddress
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from keras_duel.utils.imports import import_optional

LOCAL_ADDRESS = "local"
#: Variables that confine Ray to this machine. Even with reporting off, its head asks cloud
#: metadata addresses where it is running; a proxy with no host makes that fail before it connects.
LOCAL_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "http_proxy": "http://",
    "no_proxy": "localhost",
}


@dataclass
class _Session:
    """Ray has one connection for each process, so agents and studies share it."""

    address: str | None = None
    user_count: int = 0
    worker_environment: dict[str, str] = field(default_factory=dict)


_session = _Session()


@contextlib.contextmanager
def confine_to_this_machine() -> Iterator[None]:
    """Ray's processes that start in this context listen on loopback, and send nothing elsewhere."""
    with (
        mock.patch.dict(os.environ, LOCAL_ONLY),
        # Ray reads the first of those variables only once, on import.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextlib.contextmanager
def open_ray_session(address: str | None) -> Iterator[tuple[Any, dict[str, str]]]:
    """Yields Ray and the variables that workers must restore. The user's own session is kept."""
    ray = import_optional("ray", "studies")
    if not ray.is_initialized():
        _start_session(ray, address or LOCAL_ADDRESS)
    elif address not in (None, "auto", _session.address, ray.get_runtime_context().gcs_address):
        raise ValueError(
            f"This process is already connected to another Ray, so the address {address!r} would "
            'have no effect. Pass "auto" to use that one.'
        )
    _session.user_count += 1
    try:
        yield ray, _session.worker_environment
    finally:
        _session.user_count -= 1
        if _session.address and not _session.user_count:
            _session.address, _session.worker_environment = None, {}
            ray.shutdown()


def _start_session(ray: Any, address: str) -> None:
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address != LOCAL_ADDRESS:
        ray.init(address, **options)
    else:
        with confine_to_this_machine():
            # Results are small, and memory left to the object store is lost to the runs.
            ray.init(address, include_dashboard=False, object_store_memory=100 << 20, **options)
        if not ipaddress.ip_address(ip := ray.nodes()[0]["NodeManagerAddress"]).is_loopback:
            ray.shutdown()
            raise RuntimeError(f"Ray {ray.__version__} began to listen on {ip}, and was stopped.")
        _session.worker_environment = {
            name: os.environ.get(name, os.environ.get(name.upper(), ""))
            for name in ("http_proxy", "no_proxy")
        }
    _session.address = address
