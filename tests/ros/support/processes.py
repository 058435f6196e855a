"""Runs launches and the doctor as real processes."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

from std_msgs.msg import String

from tests.ros.support.waiting import DEFAULT_TIMEOUT, wait_until

DISCOVERY_SETTLE_TIME = 0.4  # s
SERVICES = ("arm", "stop", "start", "finish", "discard", "snapshot", "undo", "home", "allow_random")


def has_ros2_launch():
    # In another process and directory: from the repository root, `import launch` finds our launch/.
    result = subprocess.run([sys.executable, "-c", "import launch_ros"], cwd="/", capture_output=True)
    return result.returncode == 0


def run_doctor(robot_path):
    """Return the exit status and the output of `robot-rl doctor`."""
    command = [sys.executable, "-m", "robot_rl.cli", "doctor", robot_path]
    result = subprocess.run(command, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    return result.returncode, result.stdout


def parse_launch_arguments(arguments):
    """Turn NAME:=VALUE strings into a dict."""
    return dict(argument.split(":=") for argument in arguments)


class LaunchProcess:
    """A launch, which `peer` observes through `status` and operates through the services.

    A `mode` that ends in .launch.py runs under `ros2 launch`, and any other under the fallback launcher.
    """

    def __init__(self, peer, log_path, mode, arguments):
        self._peer = peer
        self._log_path = log_path
        self._undiscovered_nodes = {"safety", "policy", "teleop"}
        if "dataset" in arguments:
            self._undiscovered_nodes.add("recorder")
        robot_name = arguments.pop("name", "sim" if "sim" in arguments else "test")
        self._namespace = f"/robot_rl/{robot_name}"
        self._statuses = []
        if peer:
            self._statuses = peer.record_topic(f"{self._namespace}/status", String)
            for service in SERVICES:
                peer.ensure_client(f"{self._namespace}/{service}")
        if mode.endswith(".launch.py"):
            command = ["ros2", "launch", "robot_rl", mode]
        else:
            command = [sys.executable, "-m", "ros_nodes", "start", mode]
        command += [f"{name}:={value}" for name, value in arguments.items()]
        with log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                command, stdout=log_file, stderr=log_file, cwd=log_path.parent, start_new_session=True
            )

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_log(self, pattern, timeout=DEFAULT_TIMEOUT):
        """Return the first match of a regular expression."""
        return wait_until(lambda: re.search(pattern, self.log), f"the log matches {pattern!r}", timeout)

    def get_pid(self, node_name):
        if node_name == "launcher":
            return self.process.pid
        return int(self.wait_for_log(rf"Started {node_name}, process (\d+)")[1])

    def send_signal(self, node_name, signal_number):
        os.kill(self.get_pid(node_name), signal_number)

    def get_page_url(self):
        return self.wait_for_log(r"http://\S+")[0]

    def get_status(self, section):
        """One section of the latest `status` message. It is empty while its node is silent."""
        if not self._statuses:
            return {}
        _, message = self._statuses[-1]
        return json.loads(message.data)[section] or {}

    def wait_for_status(self, section, timeout=DEFAULT_TIMEOUT, **expected):
        def has_expected_values():
            assert self.process.poll() is None, f"the launch exited before {section} had {expected}"
            return expected.items() <= self.get_status(section).items()

        try:
            wait_until(has_expected_values, f"the {section} status has {expected}", timeout)
        except AssertionError:
            print(f"{section}: {self.get_status(section)}\nsafety: {self.get_status('safety')}")
            raise

    def wait_for_active_fault(self, code):
        """Return the fault, once it is the one that holds the arm or prevents arming."""

        def get_matching_fault():
            fault = self.get_status("safety").get("active_fault")
            return fault if fault and fault["code"] == code else None

        return wait_until(get_matching_fault, f"the active fault is {code}")

    def wait_for_stop(self):
        """Return the code and the subject of the stop's fault."""
        self.wait_for_status("safety", state="stopped")
        fault = self.get_status("safety")["stop_fault"]
        return fault["code"], fault["subject"]

    def wait_for_discovery(self):
        """Fast DDS may stall for a third of a second when two nodes first match, which would cause a gap."""
        if self._undiscovered_nodes:
            wait_until(
                lambda: self._undiscovered_nodes <= set(self._peer.node.get_node_names()),
                f"the nodes {self._undiscovered_nodes} are discovered",
            )
            self._undiscovered_nodes = set()
            time.sleep(DISCOVERY_SETTLE_TIME)

    def wait_until_ready(self):
        self.wait_for_status("safety", active_fault=None)
        self.wait_for_status("session", phase="waiting", fault=None)
        self.wait_for_discovery()

    def wait_for_exit(self, timeout=60):
        """Return the launcher's exit status."""
        return self.process.wait(timeout)

    def assert_armed(self):
        status = self.get_status("safety")
        assert status["armed"], f"the safety node stopped the arm: {status['stop_fault']}"

    def call_service(self, name):
        return self._peer.call_service(f"{self._namespace}/{name}")

    def trigger_event(self, name):
        """Call a service that must succeed."""
        response = self.call_service(name)
        assert response.success, f"{name} failed: {response.message}"

    def arm_robot(self):
        self.wait_until_ready()
        self.trigger_event("arm")
        self.wait_for_status("safety", armed=True)

    def start_episode(self):
        """Start an episode with an arm that is already armed."""
        self.wait_until_ready()
        self.trigger_event("start")
        self.wait_for_status("session", phase="running")

    def arm_and_start(self):
        self.arm_robot()
        self.start_episode()

    def interrupt(self):
        """Send Ctrl-C to every process, as a terminal does. Return the launcher's exit status."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.wait_for_exit()

    def close(self):
        # Nodes that exit cleanly leave no shared-memory segments behind.
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGCONT)
            self.interrupt()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
