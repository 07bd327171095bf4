"""Joins a Ray cluster that is already running."""

import contextlib
import ipaddress
import logging
import math
import os
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import trimtab
from trimtab.config.common import Config
from trimtab.errors import EnvError, UsageError, import_extra

RETRIES = 3  # After the loss of a node.
_CONNECT_SECONDS = 10


@contextlib.contextmanager
def joined(address: str) -> Iterator[Any]:
    """Gives the module `ray`. A connection that the user has made is used, and left open."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    address = str(address).strip()
    if address != "auto" and _reach(address).is_loopback:
        # Otherwise Ray finds this machine's address by routing a socket to 8.8.8.8.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = import_extra("ray", "ray")
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
                raise UsageError(f"Cannot join Ray at {address}: {error}") from error
            stack.callback(ray.shutdown)
        yield ray


@contextlib.contextmanager
def reserved(ray: Any, count: int, config: Config) -> Iterator[list[str]]:
    """Holds `count` CPUs or, if too few are free, equal shares. Gives the node of each."""
    free = int(ray.available_resources().get("CPU", 0))
    share = math.floor(1_000 / math.ceil(count / free)) / 1_000 if free else 1
    group = ray.util.placement_group([{"CPU": share}] * count, "SPREAD")
    try:
        try:
            ray.get(group.ready(), timeout=node_timeout(config))
        except ray.exceptions.GetTimeoutError:
            raise EnvError(waited_too_long(config)) from None
        nodes = ray.util.placement_group_table(group)["bundles_to_node_id"]
        yield [nodes[i] for i in range(count)]
    finally:
        ray.util.remove_placement_group(group)


def check_version(drivers: str) -> None:
    """Called on a node, to check that it has the same version of Trimtab as the driver."""
    if drivers != trimtab.__version__:
        raise UsageError(f"A node has Trimtab {trimtab.__version__}, and the driver {drivers}.")


def node_timeout(config: Config) -> float:
    """The seconds to wait for a node. A cluster that grows on demand needs minutes for one."""
    return 10 * config.worker_timeout


def waited_too_long(config: Config) -> str:
    return (
        f"No node of the cluster had room for {node_timeout(config):g} s. Add one, or raise "
        "worker_timeout, of which this limit is ten times."
    )


def _reach(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """The head node's IP address. Ray itself would keep trying a wrong address for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or "://" in address:
        raise UsageError(
            f"ray must be HOST:PORT of a running cluster's head node, or auto; got {address!r}."
        )
    try:
        with socket.create_connection((host, port), _CONNECT_SECONDS) as connection:
            return ipaddress.ip_address(connection.getpeername()[0])
    except OSError as error:
        raise UsageError(f"No Ray cluster answers at {address}: {error}.") from error
