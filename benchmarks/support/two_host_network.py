"""Two isolated network namespaces, connected by TAP devices with configurable packet loss."""

import fcntl
import os
import random
import select
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO
from unittest.mock import patch

from benchmarks.support.network_namespace import (
    CLONE_NEWNET,
    IFF_UP,
    libc,
    open_current_namespace,
    set_interface_flags,
)

# From <linux/if_tun.h>, <linux/sockios.h> and <net/if.h>.
TUNSETIFF = 0x400454CA
IFF_TAP = 0x0002
IFF_NO_PI = 0x1000
SIOCSIFADDR = 0x8916
SIOCSIFNETMASK = 0x891C
IFF_MULTICAST = 0x1000

HOST_ADDRESSES = {"robot": "192.0.2.1", "workstation": "192.0.2.2"}
INTERFACE_NAME = b"tap0"


class TwoHostNetwork:
    """A simulated robot host and workstation host. Raises PermissionError without root's capabilities."""

    def __init__(self) -> None:
        self.loss_probability = 0.0  # probability that a packet is dropped
        self.dropped_packet_count = 0  # packets dropped so far
        self._exit_stack = ExitStack()
        self._stop_event = threading.Event()
        self._namespaces: dict[str, IO] = {}
        self._tap_descriptors: list[int] = []
        for host, address in HOST_ADDRESSES.items():
            self._create_host(host, address)
        self._thread = threading.Thread(target=self._forward_packets, daemon=True)
        self._thread.start()

    @contextmanager
    def enter_host(self, host: str) -> Iterator[None]:
        """Move this thread, and the processes that it starts, into the namespace of `host`."""
        variables = {
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
            "ROS_LOCALHOST_ONLY": "0",
            "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4",  # shared memory would bypass the TAP devices
        }
        with open_current_namespace() as original_namespace, patch.dict(os.environ, variables):
            status = libc.setns(self._namespaces[host].fileno(), CLONE_NEWNET)
            assert status == 0
            try:
                yield
            finally:
                libc.setns(original_namespace.fileno(), CLONE_NEWNET)

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        self._exit_stack.close()

    def _create_host(self, host: str, address: str) -> None:
        with open_current_namespace() as original_namespace:
            if not os.access("/dev/net/tun", os.W_OK) or libc.unshare(CLONE_NEWNET):
                raise PermissionError("This requires /dev/net/tun, and permission to create namespaces.")
            try:
                self._namespaces[host] = self._exit_stack.enter_context(open_current_namespace())
                self._create_tap_device(address)
            finally:
                libc.setns(original_namespace.fileno(), CLONE_NEWNET)

    def _create_tap_device(self, address: str) -> None:
        descriptor = os.open("/dev/net/tun", os.O_RDWR)
        self._tap_descriptors.append(descriptor)
        self._exit_stack.callback(os.close, descriptor)
        fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", INTERFACE_NAME, IFF_TAP | IFF_NO_PI))
        with socket.socket() as control_socket:
            for request, value in ((SIOCSIFADDR, address), (SIOCSIFNETMASK, "255.255.255.0")):
                ifreq = struct.pack("16sH2x4s16x", INTERFACE_NAME, socket.AF_INET, socket.inet_aton(value))
                fcntl.ioctl(control_socket, request, ifreq)
        for interface_name in (b"lo", INTERFACE_NAME):
            set_interface_flags(interface_name, IFF_UP | IFF_MULTICAST)

    def _forward_packets(self) -> None:
        rng = random.Random(0)
        destinations = dict(zip(self._tap_descriptors, reversed(self._tap_descriptors), strict=True))
        while not self._stop_event.is_set():
            readable_descriptors, _, _ = select.select(self._tap_descriptors, [], [], 0.1)
            for descriptor in readable_descriptors:
                packet = os.read(descriptor, 2048)
                if rng.random() < self.loss_probability:
                    self.dropped_packet_count += 1
                else:
                    os.write(destinations[descriptor], packet)
