"""A NodeTransport in virtual time, and a robot behind it, for tests of the policy node without ROS."""

from robot_rl.robot.config.launch_config import LaunchConfig
from robot_rl.robot.config.robot_config import RobotConfig
from robot_rl.robot.ipc.messages import (
    ActionRequest,
    MessageCache,
    NodeTransport,
    RecorderStatus,
    SafetyState,
    SafetyStatus,
    SimGroundTruth,
    SimResetRequest,
    TeleopInput,
)
from robot_rl.robot.sensing.time_sync import TimeSynchronizer
from tests.support.robots import JOINT_NAMES, create_joint_state

MAX_TIME_STEP = 0.02  # s
MAX_TIME = 100.0  # s, which ends a test that would otherwise wait for ever


def create_launch_config(robot_config: RobotConfig, mode, **changes) -> LaunchConfig:
    config = LaunchConfig(
        mode=mode, robot=robot_config, policy=None, dataset="data", launcher_pid=1, ipc_prefix="/a"
    )
    return config.model_copy(update=changes)


class FakeTransport(NodeTransport):
    """Time advances only in `wait`."""

    def __init__(self):
        self.message_cache = MessageCache()
        self.time = 0.0
        self.sent_messages = []
        self.statuses = []

    def get_robot_time(self):
        return self.time

    def get_monotonic_time(self):
        return self.time

    def send_message(self, message):
        self.sent_messages.append(message)

    def publish_status(self, message):
        if self.statuses[-1:] != [message]:
            self.statuses.append(message)

    def wait_for_messages(self, seconds, *, eager=False):
        self.time += min(seconds, MAX_TIME_STEP)
        assert self.time < MAX_TIME

    def deliver_message(self, message):
        self.message_cache.add_message(message, self.time)

    def get_sent_messages(self, message_type):
        return [message for message in self.sent_messages if isinstance(message, message_type)]


class FakeRobot(FakeTransport):
    """Stands in for the sensors, the other nodes and the RecorderClient. It responds without delay."""

    def __init__(self, robot_config: RobotConfig):
        super().__init__()
        self.synchronizer = TimeSynchronizer(robot_config.observations, robot_config.max_age)
        self.safety_state = SafetyState.ARMED
        self.is_at_home = True
        self.has_readings = True
        self.success = None  # the simulator's ground truth
        self.commands = []
        self._schedule = []
        self.deliver_message(RecorderStatus())
        self.wait_for_messages(0)

    @property
    def command_count(self):
        return len(self.commands)

    def schedule_call(self, time, callback):
        self._schedule.append((time, callback))
        self._schedule.sort(key=lambda scheduled_call: scheduled_call[0])

    def schedule_input(self, time, *events, **fields):
        self.schedule_call(time, lambda: self.deliver_message(TeleopInput(events=events, **fields)))

    def schedule_change(self, time, **attributes):
        self.schedule_call(time, lambda: vars(self).update(attributes))

    def send_command(self, command, observation):
        self.commands.append(command)
        finished_count = sum(getattr(sent, "end_reason", None) is not None for sent in self.commands)
        self.deliver_message(RecorderStatus(handled=len(self.commands), finished=finished_count))

    def send_message(self, message):
        super().send_message(message)
        if isinstance(message, ActionRequest):
            is_at_home = message.mode == "home" and self.is_at_home
            self.deliver_message(SafetyStatus(state=self.safety_state, tick=message.tick, at_home=is_at_home))
        elif isinstance(message, SimResetRequest):
            self.deliver_message(SimGroundTruth(seed=message.seed, success=self.success))

    def wait_for_messages(self, seconds, *, eager=False):
        super().wait_for_messages(seconds)
        while self._schedule and self._schedule[0][0] <= self.time:
            _, callback = self._schedule.pop(0)
            callback()
        if self.has_readings:
            state = create_joint_state(dict.fromkeys(JOINT_NAMES, 0.0))
            self.synchronizer.buffers["joints"].add_message(state, self.time, self.time)
