"""Turning shared memory off must keep the user's other Fast DDS settings, and widen no network access."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ros_nodes.transport.udp_profile import TransportConfigError, create_udp_environment, use_udp_transport

HUMBLE = 3
JAZZY = 7
KILTED = 9
LARGE_IMAGES_PROFILE = Path(__file__).parents[2] / "launch/large_images.xml"
USER_PROFILE = """<dds xmlns="http://www.eprosima.com"><profiles>
  <transport_descriptors>
    <transport_descriptor><transport_id>shm</transport_id><type>SHM</type></transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id><type>UDPv4</type>
      <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="user" is_default_profile="true"><rtps>
    <userTransports><transport_id>shm</transport_id><transport_id>udp</transport_id></userTransports>
    <useBuiltinTransports>false</useBuiltinTransports>
    <builtin><discovery_config><discoveryProtocol>SUPER_CLIENT</discoveryProtocol></discovery_config></builtin>
  </rtps></participant>
</profiles></dds>"""
INSPECT_NODE = """
import json, pathlib, rclpy
from ros_nodes.transport.udp_profile import use_udp_transport

with use_udp_transport(rclpy.get_rmw_implementation_identifier()):
    rclpy.init()
    node = rclpy.create_node("inspected")
maps = pathlib.Path("/proc/self/maps").read_text()
groups = pathlib.Path("/proc/self/net/igmp").read_text()
print(json.dumps({"shared_memory": "/dev/shm/fast" in maps, "multicast": "0100FFEF" in groups}))
"""


@pytest.fixture
def profile_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "generated.xml"


def read_texts(profile_path, xpath):
    return [element.text for element in ElementTree.parse(profile_path).findall(f".//{xpath}")]


@pytest.mark.parametrize("discovery_range", ["LOCALHOST", "SUBNET"])
@pytest.mark.parametrize("user_profile", ["", str(LARGE_IMAGES_PROFILE)], ids=["default", "user profile"])
def test_node_has_no_shared_memory_and_keeps_discovery_range(discovery_range, user_profile):
    environment = os.environ | {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": discovery_range,
        "FASTRTPS_DEFAULT_PROFILES_FILE": user_profile,
    }
    if discovery_range == "SUBNET":
        environment["ROS_LOCALHOST_ONLY"] = "0"
        if len(Path("/proc/thread-self/net/dev").read_text().splitlines()) > 3:
            pytest.skip("needs a network namespace with only loopback")
    command = [sys.executable, "-c", INSPECT_NODE]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == {"shared_memory": False, "multicast": discovery_range == "SUBNET"}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("", "UDPv4"), ("DEFAULTv6", "UDPv6"), ("DEFAULT?non_blocking=true", "UDPv4?non_blocking=true")],
)
def test_builtin_transports_become_udp_without_profile(profile_path, setting, expected):
    overrides = create_udp_environment({"FASTDDS_BUILTIN_TRANSPORTS": setting}, KILTED, profile_path)
    assert overrides == {"FASTDDS_BUILTIN_TRANSPORTS": expected}


@pytest.mark.parametrize("setting", ["SHM", "LARGE_DATA"])
def test_builtin_transports_without_udp_equivalent_raise(profile_path, setting):
    with pytest.raises(TransportConfigError, match=setting):
        create_udp_environment({"FASTDDS_BUILTIN_TRANSPORTS": setting}, KILTED, profile_path)


@pytest.mark.parametrize(
    ("rclpy_major", "file_name", "variable"),
    [
        (HUMBLE, "user.xml", "FASTRTPS_DEFAULT_PROFILES_FILE"),
        (KILTED, "user.xml", "FASTDDS_DEFAULT_PROFILES_FILE"),
        (JAZZY, "DEFAULT_FASTRTPS_PROFILES.xml", None),
    ],
)
def test_user_profile_loses_only_shared_memory(profile_path, rclpy_major, file_name, variable):
    Path(file_name).write_text(USER_PROFILE)
    overrides = create_udp_environment({variable: file_name} if variable else {}, rclpy_major, profile_path)
    assert overrides[variable or "FASTRTPS_DEFAULT_PROFILES_FILE"] == str(profile_path)
    assert read_texts(profile_path, "userTransports/transport_id") == ["udp"]
    assert read_texts(profile_path, "useBuiltinTransports") == ["false"]
    assert read_texts(profile_path, "interfaceWhiteList/address") == ["127.0.0.1"]
    assert read_texts(profile_path, "discoveryProtocol") == ["SUPER_CLIENT"]


def test_shared_memory_only_profile_raises(profile_path):
    Path("user.xml").write_text(USER_PROFILE.replace("<transport_id>udp</transport_id></user", "</user"))
    with pytest.raises(TransportConfigError, match=r"user\.xml"):
        create_udp_environment({"FASTRTPS_DEFAULT_PROFILES_FILE": "user.xml"}, JAZZY, profile_path)


def test_humble_localhost_only_becomes_loopback_whitelist(profile_path):
    create_udp_environment({"ROS_LOCALHOST_ONLY": "1"}, HUMBLE, profile_path)
    assert read_texts(profile_path, "interfaceWhiteList/address") == ["127.0.0.1"]
    assert read_texts(profile_path, "useBuiltinTransports") == ["false"]


@pytest.mark.parametrize(
    ("environment", "expected_peers"),
    [
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, ["127.0.0.2", "127.0.0.1"]),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "misspelt"}, ["127.0.0.2", "127.0.0.1"]),
        ({"ROS_LOCALHOST_ONLY": "1"}, ["127.0.0.1"]),
    ],
)
def test_localhost_range_announces_only_to_allowed_peers(profile_path, environment, expected_peers):
    create_udp_environment(environment | {"ROS_STATIC_PEERS": "127.0.0.2"}, JAZZY, profile_path)
    assert read_texts(profile_path, "initialPeersList/locator/udpv4/address") == expected_peers


def test_other_rmw_keeps_environment():
    expected = dict(os.environ)
    with use_udp_transport("rmw_cyclonedds_cpp"):
        assert os.environ == expected


def test_environment_is_restored():
    expected = dict(os.environ)
    with use_udp_transport("rmw_fastrtps_cpp"):
        assert os.environ != expected
    assert os.environ == expected


def test_unreadable_profile_keeps_environment_and_warns(monkeypatch, caplog):
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "missing.xml")
    expected = dict(os.environ)
    with use_udp_transport("rmw_fastrtps_cpp"):
        assert os.environ == expected
    assert "missing.xml" in caplog.text
