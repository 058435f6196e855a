"""The validated arguments of one launch. Every node of the launch receives the same LaunchConfig."""

from typing import Annotated, Any, Literal

from pydantic import Field

from robot_rl.config_loading import StrictModel
from robot_rl.robot.config.field_types import Topic
from robot_rl.robot.config.robot_config import RobotConfig

LaunchMode = Literal["record_examples", "collect", "deploy", "train"]
ONLINE_DATASET_DIRECTORY = "practice"  # the robot's dataset of online training, in the run directory


class CommonLaunchArguments(StrictModel):
    """The arguments of every launch file that can be validated without reading a file."""

    episodes: Annotated[int, Field(ge=1)] | None = Field(
        default=None, description="Exit after this many completed episodes. Not for train.launch.py."
    )
    teleop: Literal["gamepad", "spacemouse", "browser"] = Field(
        default="browser", description="The teleoperation device. The operator page is served in any case."
    )
    port: int = Field(
        default=0, ge=0, le=65535, description="The TCP port of the operator page. 0 selects a free port."
    )
    seed: int = Field(
        default=0, ge=0, description="The seed of a simulator's episodes and of a random policy's actions."
    )
    speed: float = Field(
        default=1.0,
        ge=0.01,
        le=1000,
        description="A simulator's speed, as a multiple of real time. Any value but 1 uses /clock.",
    )
    use_sim_time: bool = Field(default=False, description="Use /clock, for an external simulator.")
    unattended: bool = Field(
        default=False,
        description="Continue autonomous motion when the operator page or the operator's device times out.",
    )


class TrainLaunchArguments(StrictModel):
    """The arguments of train.launch.py that configure the learner."""

    out: str = Field(description="The run directory on this machine. An existing run is resumed.")
    data: tuple[str, ...] = Field(
        default=(), description="Datasets of demonstrations or success examples, separated by commas."
    )
    preset: str | None = Field(default=None, description="A preset that trains online. By default rce.")
    steps: Annotated[int, Field(ge=1)] | None = Field(
        default=None,
        description="The number of environment steps after which the launch exits. By default the preset's.",
    )
    start: str | None = Field(
        default=None, description="A run to initialise the networks from, such as one of rce-offline."
    )
    device: str | None = Field(
        default=None, description="cpu, cuda or cuda:N. By default a GPU, if there is one."
    )
    seed: int | None = Field(default=None, description="The seed of the training run.")
    settings: dict[str, Any] = Field(
        default_factory=dict,
        description="Overrides of the preset as KEY=VALUE, separated by spaces, such as updates_per_step=8.",
    )


class LaunchConfig(CommonLaunchArguments):
    """All launch arguments, with paths made absolute and the robot's configuration loaded."""

    mode: LaunchMode = Field(description="The name of the launch file.")
    robot: RobotConfig = Field(
        description="The path of a robot.yaml. Give either this or sim:=TASK, a simulated task such as "
        "arm/lift, which arms and resets automatically."
    )
    # None under teleoperation alone, and in online training.
    policy: str | None = Field(description="The policy: scripted, random or the path of an ONNX file.")
    dataset: str | None = Field(description="The dataset directory to which episodes are added.")
    goal: str | None = Field(
        default=None, description="For a goal-conditioned policy: a dataset with success examples."
    )
    goal_topic: Topic | None = Field(
        default=None, description="For a goal-conditioned policy: a topic of Float64MultiArray goals."
    )
    launcher_pid: int = Field(description="The launcher's process ID. The nodes exit when that process does.")
    ipc_prefix: str = Field(description="The prefix of the topics between the nodes, unique to this launch.")
    role: Literal["both", "robot", "workstation"] = Field(
        default="robot",
        description="The nodes that train.launch.py starts: robot, workstation or, by default, both.",
    )
    training: TrainLaunchArguments | None = Field(
        default=None, description="The learner's arguments, if this launch has a learner."
    )

    @property
    def uses_clock_topic(self) -> bool:
        """Whether the robot's time comes from /clock."""
        return self.use_sim_time or self.speed != 1

    @property
    def sync_prefix(self) -> str:
        """The prefix of the topics between the two roles. It is private if one launch has both."""
        return self.ipc_prefix if self.role == "both" else self.namespace

    @property
    def namespace(self) -> str:
        return f"/robot_rl/{self.robot.name}"
