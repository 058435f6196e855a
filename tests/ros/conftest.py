"""Fixtures that run real nodes over DDS, in a network namespace of their own."""

import gc
import subprocess
import sys

import pytest

from benchmarks.support.network_namespace import isolate_ros

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2, or the extra 'ros-wheels'")

from geometry_msgs.msg import PoseStamped  # noqa: E402

from tests.ros.support.peer_node import PeerNode  # noqa: E402
from tests.ros.support.processes import LaunchProcess  # noqa: E402
from tests.ros.support.waiting import wait_until  # noqa: E402
from tests.support.robots import create_robot, write_linear_policy, write_robot_file  # noqa: E402


@pytest.fixture(scope="package", autouse=True)
def network(tmp_path_factory):
    with isolate_ros(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_LOG_DIR", str(tmp_path_factory.mktemp("ros_log")))
        yield


@pytest.fixture(autouse=True)
def domain(monkeypatch, request):
    # A killed node stays in its domain's graph for 20 s, so each test gets a different domain.
    monkeypatch.setenv("ROS_DOMAIN_ID", str(30 + request.session.items.index(request.node) % 70))


@pytest.fixture
def peer():
    # A full collection over all that the suite has imported would stall the peer node for several periods.
    gc.freeze()
    peer = PeerNode()
    yield peer
    peer.close()
    gc.unfreeze()


@pytest.fixture
def hardware_poses(peer):
    """Starts the built-in arm outside any launch, like a real driver. Yields its end-effector poses."""
    with subprocess.Popen([sys.executable, "-m", "ros_nodes", "sim", "arm/lift"]) as process:
        poses = peer.record_topic("/sim/hand_pose", PoseStamped)
        try:
            yield wait_until(lambda: poses, "the simulator publishes a pose")
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture
def launch(request, tmp_path, monkeypatch):
    """Starts the nodes of a launch file as real processes."""
    monkeypatch.setenv("AMENT_PREFIX_PATH", sys.prefix, prepend=":")
    launches = []
    peer = request.getfixturevalue("peer") if "peer" in request.fixturenames else None

    def start_launch(mode, **arguments):
        launches.append(LaunchProcess(peer, tmp_path / f"launch-{len(launches)}.log", mode, arguments))
        return launches[-1]

    yield start_launch
    for launched in launches:
        launched.close()
        print(launched.log)
        assert "Traceback" not in launched.log


@pytest.fixture
def deploy(launch, tmp_path):
    """Deploys a linear policy, and records it in tmp_path/data."""

    def start_deployment(description, bias, *, episodes="", arguments=None, **policy_options):
        policy_path = write_linear_policy(
            tmp_path / "policy.onnx", create_robot(description).spec, bias, **policy_options
        )
        robot_path = write_robot_file(tmp_path, description)
        return launch(
            "deploy",
            robot=robot_path,
            policy=policy_path,
            dataset="data",
            episodes=episodes,
            **arguments or {},
        )

    return start_deployment
