"""Isolates the network traffic of tests and benchmarks from real robots and clusters."""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from unittest.mock import patch

# From <sched.h>, <linux/sockios.h> and <net/if.h>.
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1

libc = ctypes.CDLL(None)


def open_current_namespace() -> IO:
    """Open the calling thread's network namespace, for use with setns."""
    return Path("/proc/thread-self/ns/net").open()


def set_interface_flags(interface_name: bytes, flags: int) -> None:
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", interface_name, flags))


@contextmanager
def isolate_network() -> Iterator[bool]:
    """Move this thread, and the processes that it starts, into a new namespace that has only loopback.

    Yields whether that succeeded. It requires CAP_SYS_ADMIN.
    """
    with open_current_namespace() as original_namespace:
        is_isolated = libc.unshare(CLONE_NEWNET) == 0
        try:
            if is_isolated:
                set_interface_flags(b"lo", IFF_UP)
            yield is_isolated
        finally:
            if is_isolated:
                libc.setns(original_namespace.fileno(), CLONE_NEWNET)


@contextmanager
def isolate_ros() -> Iterator[None]:
    """Restrict ROS discovery to loopback, in a per-process domain and, if permitted, a new namespace."""
    variables = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DOMAIN_ID": str(30 + os.getpid() % 70)}
    if os.environ.get("ROS_DISTRO") == "humble":
        variables["ROS_LOCALHOST_ONLY"] = "1"
    with patch.dict(os.environ, variables), isolate_network():
        yield
