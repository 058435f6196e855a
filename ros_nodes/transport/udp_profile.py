"""Keeps one process off Fast DDS's shared-memory transport.

That transport guards each receiver's queue with an inter-process mutex. A peer that is frozen while it holds
the mutex blocks every process that publishes to it. A UDP send never waits for its receiver.

`FASTDDS_BUILTIN_TRANSPORTS=UDPv4` (Fast DDS 2.6.7 and later) is enough for ROS's default settings. It has no
effect on transports that an XML profile lists, nor in localhost mode, where rmw_fastrtps adds a shared-memory
transport itself (rmw_fastrtps_shared_cpp/src/participant.cpp). In those cases the process gets a copy of the
user's profiles without shared memory, and localhost mode is replaced by the equivalent profile.

Data sharing needs no setting: rmw_fastrtps turns it off unless `RMW_FASTRTPS_USE_QOS_FROM_XML=1`, and it
never applies to unbounded types such as commands and readings.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from robot_datasets import UserError

log = logging.getLogger(__name__)

# Major versions of rclpy.
IRON = 4  # replaces ROS_LOCALHOST_ONLY's interface whitelist with ROS_AUTOMATIC_DISCOVERY_RANGE
KILTED = 9  # ignores ROS_LOCALHOST_ONLY, and has Fast DDS 3

BUILTIN_TRANSPORTS = "FASTDDS_BUILTIN_TRANSPORTS"
UDP_EQUIVALENTS = {"DEFAULT": "UDPv4", "DEFAULTv6": "UDPv6", "UDPv4": "UDPv4", "UDPv6": "UDPv6"}
LOOPBACK_ADDRESS = "127.0.0.1"
LOCALHOST_TRANSPORT_ID = "robot_rl_localhost"
MAX_LOCALHOST_PEERS = 32  # as in rmw_fastrtps


class LocalhostMode(Enum):
    OFF = auto()
    INTERFACE_WHITELIST = auto()  # only the loopback interface is used
    UNICAST_DISCOVERY = auto()  # announcements go only to loopback and to ROS_STATIC_PEERS


class TransportConfigError(UserError):
    """The user's Fast DDS settings have no equivalent without shared memory."""


@contextmanager
def use_udp_transport(rmw_implementation: str) -> Iterator[None]:
    """Create the ROS context and its first node inside. The environment is restored afterwards.

    Settings that cannot do without shared memory are left as they are, with a warning.
    """
    if not rmw_implementation.startswith("rmw_fastrtps"):
        yield
        return
    with TemporaryDirectory() as directory:
        try:
            rclpy_major = int(version("rclpy").partition(".")[0])
            overrides = create_udp_environment(os.environ, rclpy_major, Path(directory) / "profiles.xml")
        except (TransportConfigError, PackageNotFoundError) as error:
            log.warning("Fast DDS shared memory stays on, so a frozen process can block this node: %s", error)
            overrides = {}
        previous = {name: os.environ[name] for name in overrides if name in os.environ}
        os.environ.update(overrides)
        try:
            yield
        finally:
            for name in overrides:
                del os.environ[name]
            os.environ.update(previous)


def create_udp_environment(
    environment: Mapping[str, str], rclpy_major: int, profile_path: Path
) -> dict[str, str]:
    """Write a profile to `profile_path`, if one is needed, and return the environment variables to set."""
    mode = _get_localhost_mode(environment, rclpy_major)
    user_paths = _find_profile_files(environment, rclpy_major)
    if mode is LocalhostMode.OFF and not user_paths:
        return {BUILTIN_TRANSPORTS: _get_udp_equivalent(environment.get(BUILTIN_TRANSPORTS))}

    document = _merge_profile_files(user_paths)
    profiles = _ensure_element(document, "profiles")
    rtps = _ensure_default_participant(profiles)
    has_udp = _remove_shared_memory(profiles, rtps)
    overrides = {}
    if mode is not LocalhostMode.OFF:
        overrides = _replace_localhost_mode(mode, profiles, rtps, environment, rclpy_major)
    elif rtps.find("builtinTransports") is None and _uses_builtin_transports(rtps):
        overrides[BUILTIN_TRANSPORTS] = _get_udp_equivalent(environment.get(BUILTIN_TRANSPORTS))
    elif not has_udp:
        raise TransportConfigError(f"the default participant in {user_paths[-1]} has no UDP transport.")
    ElementTree.ElementTree(document).write(profile_path, encoding="UTF-8", xml_declaration=True)

    overrides["SKIP_DEFAULT_XML_FILE"] = "1"  # the working directory's file is part of the copy
    if rclpy_major >= KILTED:
        overrides["FASTRTPS_DEFAULT_PROFILES_FILE"] = ""
        overrides["FASTDDS_DEFAULT_PROFILES_FILE"] = str(profile_path)
    else:
        overrides["FASTRTPS_DEFAULT_PROFILES_FILE"] = str(profile_path)
    return overrides


def _get_localhost_mode(environment: Mapping[str, str], rclpy_major: int) -> LocalhostMode:
    is_localhost_only = environment.get("ROS_LOCALHOST_ONLY") == "1"
    if rclpy_major < IRON:
        return LocalhostMode.INTERFACE_WHITELIST if is_localhost_only else LocalhostMode.OFF
    if is_localhost_only and rclpy_major < KILTED:
        return LocalhostMode.UNICAST_DISCOVERY
    if environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "") in ("", "SUBNET", "SYSTEM_DEFAULT", "OFF"):
        return LocalhostMode.OFF
    return LocalhostMode.UNICAST_DISCOVERY  # rcl also reads an invalid value as LOCALHOST


def _find_profile_files(environment: Mapping[str, str], rclpy_major: int) -> list[Path]:
    """The files that Fast DDS would load, in its order."""
    names = [environment.get("FASTRTPS_DEFAULT_PROFILES_FILE")]
    default_name = "DEFAULT_FASTRTPS_PROFILES.xml"
    if rclpy_major >= KILTED:
        names.append(environment.get("FASTDDS_DEFAULT_PROFILES_FILE"))
        default_name = "DEFAULT_FASTDDS_PROFILES.xml"
    if not environment.get("SKIP_DEFAULT_XML_FILE", "").startswith("1") and Path(default_name).exists():
        names.append(default_name)
    return list(dict.fromkeys(Path(name).resolve() for name in names if name))


def _get_udp_equivalent(builtin_transports: str | None) -> str:
    """Options, as in `DEFAULT?non_blocking=true`, are preserved."""
    name, separator, options = (builtin_transports or "DEFAULT").strip().partition("?")
    if name not in UDP_EQUIVALENTS:
        raise TransportConfigError(
            f"the built-in transports are {name}. Set {BUILTIN_TRANSPORTS} or <builtinTransports> to UDPv4."
        )
    return UDP_EQUIVALENTS[name] + separator + options


def _merge_profile_files(paths: list[Path]) -> Element:
    """One <dds> element with a single <profiles>, and without XML namespaces."""
    document = Element("dds")
    profiles = SubElement(document, "profiles")
    for path in paths:
        try:
            root = ElementTree.parse(path).getroot()
        except (OSError, ElementTree.ParseError) as error:
            raise TransportConfigError(f"cannot read the profile {path} ({error}).") from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
        sections = list(root) if root.tag == "dds" else [root]
        for section in sections:
            if section.tag == "profiles":
                profiles.extend(section)
            else:
                document.append(section)
    return document


def _ensure_element(parent: Element, tag: str) -> Element:
    element = parent.find(tag)
    return SubElement(parent, tag) if element is None else element


def _ensure_default_participant(profiles: Element) -> Element:
    """Return the <rtps> element of the default participant. Of several, Fast DDS uses the last."""
    participants = profiles.findall("participant[@is_default_profile='true']")
    if not participants:
        participants = [
            SubElement(profiles, "participant", profile_name="robot_rl", is_default_profile="true")
        ]
    return _ensure_element(participants[-1], "rtps")


def _uses_builtin_transports(rtps: Element) -> bool:
    return rtps.findtext("useBuiltinTransports", "true").strip().lower() not in ("false", "0")


def _remove_shared_memory(profiles: Element, rtps: Element) -> bool:
    """Remove it from the transports that the participant lists. Return whether UDP is among the rest."""
    transport_types = {
        descriptor.findtext("transport_id", "").strip(): descriptor.findtext("type", "").strip()
        for descriptor in profiles.iter("transport_descriptor")
    }
    has_udp = False
    for transports in rtps.findall("userTransports"):
        for transport_id in list(transports):
            transport_type = transport_types.get((transport_id.text or "").strip(), "")
            if transport_type == "SHM":
                transports.remove(transport_id)
            has_udp |= transport_type.startswith("UDP")
        if len(transports) == 0:  # Fast DDS rejects an empty list
            rtps.remove(transports)
    for builtin_transports in rtps.findall("builtinTransports"):
        builtin_transports.text = _get_udp_equivalent(builtin_transports.text)
        has_udp = True
    return has_udp


def _replace_localhost_mode(
    mode: LocalhostMode, profiles: Element, rtps: Element, environment: Mapping[str, str], rclpy_major: int
) -> dict[str, str]:
    """Add what rmw_fastrtps adds in `mode`, except shared memory. Return the variables that turn it off."""
    descriptors = Element("transport_descriptors")
    profiles.insert(0, descriptors)  # a transport must be defined before its use
    descriptor = SubElement(descriptors, "transport_descriptor")
    SubElement(descriptor, "transport_id").text = LOCALHOST_TRANSPORT_ID
    SubElement(descriptor, "type").text = "UDPv4"
    SubElement(_ensure_element(rtps, "userTransports"), "transport_id").text = LOCALHOST_TRANSPORT_ID
    _ensure_element(rtps, "useBuiltinTransports").text = "false"
    # The built-in transports apply only if Fast DDS rejects the profile. The node must stay local then too.
    overrides = {BUILTIN_TRANSPORTS: "SHM", "ROS_LOCALHOST_ONLY": ""}
    if mode is LocalhostMode.INTERFACE_WHITELIST:
        SubElement(SubElement(descriptor, "interfaceWhiteList"), "address").text = LOOPBACK_ADDRESS
        return overrides

    SubElement(descriptor, "maxInitialPeersRange").text = str(MAX_LOCALHOST_PEERS)
    builtin = _ensure_element(rtps, "builtin")
    for multicast_locators in builtin.findall("metatrafficMulticastLocatorList"):
        builtin.remove(multicast_locators)
    # Any unicast locator suppresses the default multicast one.
    SubElement(SubElement(_ensure_element(builtin, "metatrafficUnicastLocatorList"), "locator"), "udpv4")
    static_peers = environment.get("ROS_STATIC_PEERS", "").split(";")
    if environment.get("ROS_LOCALHOST_ONLY") == "1" and rclpy_major < KILTED:
        static_peers = []  # rcl ignores them
    initial_peers = _ensure_element(builtin, "initialPeersList")
    for address in [*filter(None, static_peers), LOOPBACK_ADDRESS]:
        SubElement(SubElement(SubElement(initial_peers, "locator"), "udpv4"), "address").text = address
    return overrides | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT"}
