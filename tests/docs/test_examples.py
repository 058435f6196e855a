"""The manual's commands and code examples are valid, and run.

Commands in `sh` blocks of the guides in RUNNABLE_GUIDES are run. Those in `bash` blocks need external files
or ROS, and are only parsed.
"""

import inspect
import shlex
import shutil
from functools import wraps

import numpy as np
import pytest
import tyro

import robot_rl
from robot_datasets import Dataset, Recorder
from robot_rl.cli.main import COMMANDS
from robot_rl.robot.bringup.node_plan import plan_nodes
from robot_rl.robot.config.robot_config import load_robot
from tests.support.manual import MANUAL_PAGES, REPOSITORY_ROOT, read_code_blocks, read_commands, read_page
from tests.support.robots import write_linear_policy

RUNNABLE_GUIDES = (
    "simulators",
    "training",
    "model_based",
    "cameras",
    "offline",
    "goal_conditioning",
    "datasets",
    "sweeps",
)
EPISODE_COUNT = 1
STEP_COUNT = 10
# The datasets guide edits the second episode.
EPISODE_COUNT_BY_GUIDE = {"datasets": 2}
# `eval --goal` and `retarget` reject success examples that are far from the states that the run has visited.
STEP_COUNT_BY_PRESET = {"c-learning": 100, "successor": 400}
# The cost of pre-training and of fitting a model does not depend on --steps.
SETTINGS_BY_GUIDE = {
    "cameras": "head_start=10",
    "model_based": "model.fitting.max_epochs=1",
    "training": "head_start=10",
}


def find_commands(prefix):
    """The arguments of each distinct line of the manual that starts with `prefix`."""
    lines = (line.strip() for page in MANUAL_PAGES for line in read_page(page).splitlines())
    commands = dict.fromkeys(line for line in lines if line.startswith(f"{prefix} "))
    return [shlex.split(command, comments=True) for command in commands]


def set_option(arguments, option, value):
    if option in arguments:
        arguments[arguments.index(option) + 1] = str(value)
    else:
        arguments.extend([option, str(value)])


def shrink_command(arguments, guide):
    """The arguments of a `robot-rl` command, with few enough steps and episodes for the default suite."""
    arguments = list(arguments)
    command = arguments[0]
    if command in ("collect", "eval", "report"):
        set_option(arguments, "--episodes", EPISODE_COUNT_BY_GUIDE.get(guide, EPISODE_COUNT))
    elif command == "resume":
        set_option(arguments, "--steps", 2 * STEP_COUNT)
    elif command == "train":
        set_option(arguments, "--steps", STEP_COUNT_BY_PRESET.get(arguments[1], STEP_COUNT))
        if guide in SETTINGS_BY_GUIDE:
            arguments.extend(["--set", SETTINGS_BY_GUIDE[guide]])
    return arguments


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("arguments", find_commands("robot-rl"), ids=" ".join)
def test_command_options_parse(arguments):
    name_end = 3 if arguments[1] == "data" else 2
    command = COMMANDS[" ".join(arguments[1:name_end])]
    stub = wraps(command)(lambda *positional, **options: "parsed")
    assert tyro.cli(stub, args=arguments[name_end:]) == "parsed"


@pytest.mark.parametrize("arguments", find_commands("ros2 launch robot_rl"), ids=" ".join)
def test_launch_arguments_are_valid(arguments, tmp_path):
    launch_file = arguments[3]
    launch_arguments = dict(argument.split(":=") for argument in arguments[4:])
    dataset = launch_arguments.get("data", "demos")
    if "sim" in launch_arguments:
        spec = Dataset(robot_rl.collect(launch_arguments["sim"], dataset, episodes=1)).spec
    else:
        spec = load_robot(shutil.copy(REPOSITORY_ROOT / "launch/robots/rehearsal.yaml", "robot.yaml")).spec
        Recorder(dataset, spec).add_examples([{key.name: np.zeros(key.shape) for key in spec.observations}])
    policy_path = tmp_path / launch_arguments.get("policy", "")
    if policy_path.suffix == ".onnx":
        policy_path.parent.mkdir(exist_ok=True)
        write_linear_policy(policy_path, spec, [0] * len(spec.actions))
    assert (REPOSITORY_ROOT / "launch" / launch_file).exists()
    assert plan_nodes(launch_file.removesuffix(".launch.py"), launch_arguments, launcher_pid=1)


@pytest.mark.parametrize("guide", RUNNABLE_GUIDES)
def test_guide_commands_run(guide, cli):
    page = f"docs/guides/{guide}.md"
    commands = read_commands(page)
    assert commands
    for program, *arguments in commands:
        assert program == "robot-rl"
        exit_status, _, stderr = cli(*shrink_command(arguments, guide))
        assert exit_status == 0, stderr
    exec("".join(read_code_blocks(page, "python")), {})


def test_robot_yaml_example_loads(tmp_path):
    (example,) = read_code_blocks("docs/guides/robot_setup.md", "yaml")
    path = tmp_path / "robot.yaml"
    path.write_text(example)
    assert [key.shape for key in load_robot(path).spec.observations] == [(6,), (3,)]


def test_dataset_example_writes_two_success_examples():
    (example,) = read_code_blocks("datasets/README.md", "python")
    namespace = {}
    exec(example, namespace)
    assert namespace["dataset"].info().examples == 2


def test_python_examples_learn_their_tasks():
    namespace = {"__name__": __name__}
    exec("".join(read_code_blocks("docs/reference/python.md", "python")), namespace)
    assert namespace["result"].success_rate >= 0.9
    cliff_start_state = 36
    assert namespace["values"][cliff_start_state].argmax() == 0


@pytest.mark.parametrize("name", dir(robot_rl))
def test_python_reference_names_every_public_parameter(name):
    lines = [line for line in read_page("docs/reference/python.md").splitlines() if name in line]
    assert lines
    public_object = getattr(robot_rl, name)
    if inspect.isfunction(public_object) and name != "open_task":  # its keywords are internal
        (row,) = (line for line in lines if line.startswith(f"| `{name}("))
        assert [key for key in inspect.signature(public_object).parameters if key not in row] == []
