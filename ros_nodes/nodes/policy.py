"""The policy node: runs the control loop, for a policy or for teleoperation."""

from contextlib import ExitStack, closing
from pathlib import Path

from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.control.policy_loading import load_policy
from robot_rl.control.rollout import Policy
from robot_rl.robot.config.launch_config import LaunchConfig
from robot_rl.robot.config.observation_sources import ObservationSource
from robot_rl.robot.ipc.messages import (
    ActionRequest,
    EpisodeStatus,
    EventResult,
    MessageCache,
    RecorderStatus,
    SafetyStatus,
    SimGroundTruth,
    SimResetRequest,
    SyncStatus,
    TeleopInput,
)
from robot_rl.robot.recording.record_socket import RecorderClient
from robot_rl.robot.runtime.episode_runner import EpisodeRunner
from robot_rl.robot.runtime.goal_subscriber import GoalSubscriber
from robot_rl.robot.runtime.online_policy import HotSwapPolicy
from robot_rl.robot.sensing.time_sync import AuxiliaryKey, TimeSynchronizer
from robot_rl.robot.sim.simulator_scripted_policy import SimulatorScriptedPolicy
from ros_nodes.transport.node_transport import MAX_WAIT, RosNodeTransport, open_transport
from ros_nodes.transport.polling_node import TopicProfile


def main(arguments: list[str]) -> None:
    with (
        open_transport("policy", ActionRequest, EpisodeStatus, SimResetRequest, EventResult) as transport,
        ExitStack() as stack,
    ):
        config = transport.launch_config
        policy = _create_policy(config, transport.message_cache)
        goal_subscriber = _configure_goal(policy, transport) if isinstance(policy, OnnxPolicy) else None
        success_publisher = transport.node.create_publisher(
            f"{config.namespace}/success", "std_msgs/msg/Float32", 10
        )
        if config.uses_clock_topic:
            transport.node.use_clock()
        transport.cache_messages(TeleopInput, SafetyStatus, RecorderStatus, SyncStatus, SimGroundTruth)
        synchronizer = _create_synchronizer(config)
        transport.wait_for_sensors(synchronizer.buffers.values())
        recorder_client = None
        if config.dataset:
            while not transport.message_cache.get_latest(RecorderStatus):
                transport.wait_for_messages(MAX_WAIT)
            recorder_client = stack.enter_context(
                closing(RecorderClient(config.ipc_prefix, config.robot.spec))
            )

        def publish_success(probability: float) -> None:
            success_publisher({"data": probability})

        runner = EpisodeRunner(
            config, transport, synchronizer, policy, recorder_client, publish_success, goal_subscriber
        )
        with closing(runner):
            runner.run()


def _create_policy(config: LaunchConfig, cache: MessageCache) -> Policy | None:
    robot = config.robot
    if config.mode == "train":
        assert config.dataset
        return HotSwapPolicy(Path(config.dataset), robot.spec, cache)
    if config.policy == "scripted":
        return SimulatorScriptedPolicy(cache)
    if config.policy:
        return load_policy(config.policy, robot.spec, f"the robot {robot.name}")
    return None


def _create_synchronizer(config: LaunchConfig) -> TimeSynchronizer:
    sources: dict[str, ObservationSource] = dict(config.robot.observations)
    if config.robot.reward and config.dataset:
        sources[AuxiliaryKey.REWARD] = config.robot.reward
    return TimeSynchronizer(sources, config.robot.max_age)


def _configure_goal(policy: OnnxPolicy, transport: RosNodeTransport) -> GoalSubscriber | None:
    config = transport.launch_config
    if config.goal:
        policy.set_goal(config.goal)
    if not config.goal_topic:
        return None
    # Unlike a sensor's, this subscription precedes its publisher, which may publish once and exit.
    subscriber = GoalSubscriber(config.goal_topic, policy)
    profile = TopicProfile("std_msgs/msg/Float64MultiArray")
    transport.node.subscribe(subscriber.topic, profile, subscriber.handle_message, urgent=False)
    return subscriber
