"""A robomimic file as a task. The files are recorded here, with robosuite's own observations."""

import json
import shutil

import gymnasium
import h5py
import numpy as np
import pytest
import yaml

from robot_datasets import Dataset, Ending, Mark, UserError
from robot_datasets.errors import SourceFormatError
from robot_rl import collect, evaluate, export_data, import_data, open_task, report, resume, sweep, train
from robot_rl.console import suppress_warnings
from robot_rl.envs.robosuite.arguments import EnvArgsError, get_make_arguments
from robot_rl.errors import TaskError
from robot_rl.robot.sim.sim_robot_config import create_sim_robot_config
from robot_rl.training.run.checkpoint import load_checkpoint
from tests.support.format_fixtures import PUBLIC_DATA_DIRECTORY, requires_public_data
from tests.support.robots import write_linear_policy
from tests.support.synthetic import SMALL_SETTINGS

pytest.importorskip("robot_rl.envs.mujoco_rendering")
with suppress_warnings():
    robosuite = pytest.importorskip("robosuite")

SEED = 3
STEP_COUNT = 8
ROBOT_KEYS = ["robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"]
ROBOSUITE_1_4_CONTROLLER = {
    "type": "OSC_POSE",
    "input_max": 1,
    "input_min": -1,
    "output_max": [0.05, 0.05, 0.05, 0.5, 0.5, 0.5],
    "output_min": [-0.05, -0.05, -0.05, -0.5, -0.5, -0.5],
    "kp": 150,
    "damping": 1,
    "control_delta": True,
    "interpolation": None,
    "ramp_ratio": 0.2,
}


def make_robosuite_env(name, cameras=False, **arguments):
    options = {"has_offscreen_renderer": cameras, "use_camera_obs": cameras, "hard_reset": False, "seed": 0}
    with suppress_warnings():
        return robosuite.make(name, **{"robots": "Panda"} | options | arguments)


def record_file(path, name, keys=("object", *ROBOT_KEYS), cameras=False, **arguments):
    """Record one demo of random actions, from the initial state that the file's task has for SEED."""
    env = make_robosuite_env(name, cameras, **arguments)
    rng = np.random.default_rng(0)
    env.rng.bit_generator.state = np.random.default_rng(SEED).bit_generator.state
    with suppress_warnings():
        frames = [env.reset()]
    states = []
    actions = np.float32(rng.uniform(-0.25, 0.25, (STEP_COUNT, env.action_dim)))
    for action in actions:
        states.append(env.sim.get_state().flatten())
        frames.append(env.step(action)[0])
    with h5py.File(path, "w") as file:
        demo = file.create_group("data/demo_0")
        demo["states"] = states
        demo["actions"] = actions
        demo.attrs["model_file"] = env.sim.model.get_xml()
        for key in keys:
            demo[f"obs/{key}"] = [frame["object-state" if key == "object" else key] for frame in frames[:-1]]
        env_args = {"env_name": name, "env_version": "1.5.2", "type": 1}
        file["data"].attrs["env_args"] = json.dumps(
            env_args | {"env_kwargs": {"robots": "Panda"} | arguments}
        )
    env.close()
    return path


def update_env_args(path, version="1.5.2", **changes):
    with h5py.File(path, "r+") as file:
        env_args = json.loads(file["data"].attrs["env_args"]) | {"env_version": version}
        env_args["env_kwargs"] |= changes
        file["data"].attrs["env_args"] = json.dumps(env_args)


def read_array(path, name):
    with h5py.File(path) as file:
        return file[f"data/demo_0/{name}"][:]


def assert_task_reproduces_file(path, keys):
    """Assert that the recorded actions reproduce the stored observations. Return the task's spec."""
    with open_task(path) as env:
        assert [key.name for key in env.spec.observations] == sorted(keys)
        env.reset(SEED)
        frames = [env.step(action).observation for action in read_array(path, "actions")[:-1]]
        for key in keys:
            expected = read_array(path, f"obs/{key}")[1:]
            np.testing.assert_allclose([frame[key] for frame in frames][1:], expected[1:], atol=1e-4)
        return env.spec


@pytest.fixture(scope="module")
def recorded_lift_file(tmp_path_factory):
    return record_file(tmp_path_factory.mktemp("robomimic") / "lift.hdf5", "Lift", control_freq=25)


@pytest.fixture
def lift_file(recorded_lift_file, tmp_path):
    return shutil.copy(recorded_lift_file, tmp_path / "lift.hdf5")


def test_task_has_keys_actions_and_rate_of_file(lift_file, tmp_path):
    spec = assert_task_reproduces_file(lift_file, ["object", *ROBOT_KEYS])
    import_data(lift_file, tmp_path / "demos")
    assert Dataset(tmp_path / "demos").spec == spec
    assert spec.rate_hz == 25
    assert spec.low.tolist() == [-1] * 7
    assert spec.high.tolist() == [1] * 7


def test_commands_accept_task_file_and_run_stores_absolute_path(
    lift_file, tmp_path, cli, monkeypatch, no_export
):
    monkeypatch.chdir(tmp_path)
    import_data("lift.hdf5", "demos", keys=["object"])
    settings = [f"{key}={json.dumps(value)}" for key, value in SMALL_SETTINGS.items()]
    command = ("train", "rce", "--task", "lift.hdf5", "--data", "demos", "--steps", 4, "--out", "run")
    assert cli(*command, "--set", *settings)[0] == 0
    monkeypatch.chdir(tmp_path / "demos")
    assert cli("resume", "../run", "--steps", 6)[0] == 0
    checkpoint = load_checkpoint(tmp_path / "run")
    assert checkpoint.progress.steps == 6
    assert checkpoint.config.task == str(lift_file)
    assert checkpoint.config.stop_after_success == 6
    policy = write_linear_policy(tmp_path / "zero.onnx", checkpoint.spec, [0] * 7)
    result = json.loads(cli("eval", policy, "--task", "../lift.hdf5", "--episodes", 1, "--json")[1])
    assert result["success_rate"] == 0
    assert result["ever_solved"] == 0
    lift_file.unlink()
    status, _, error = cli("resume", "../run", "--steps", 8)
    assert status == 1
    assert str(lift_file) in error


def test_state_only_file_is_replayed_with_simulator_success_labels(lift_file, tmp_path):
    expected = {key: read_array(lift_file, f"obs/{key}") for key in ["object", *ROBOT_KEYS]}
    with h5py.File(lift_file, "r+") as file:
        del file["data/demo_0/obs"]
        file["data/demo_0/states"][-1, 12] += 0.1  # the cube's height
        file["data/demo_0/actions"][0, 0] = 1.7
    import_data(lift_file, tmp_path / "demos")
    (episode,) = Dataset(tmp_path / "demos").episodes()
    assert list(episode.observations) == list(expected)
    for key, values in expected.items():
        np.testing.assert_allclose(episode.observations[key][:-1], values[:-1], atol=2e-3)
    assert episode.marks.tolist() == [Mark.NO] * (STEP_COUNT - 1) + [Mark.YES]
    assert episode.actions[0, 0] == 1


def test_sensor_sign_and_order_of_older_version_are_reproduced(lift_file):
    with h5py.File(lift_file, "r+") as file:
        stored = file["data/demo_0/obs/object"]
        stored[:] = np.c_[-stored[:, 7:], stored[:, :7]]
        file["data/demo_0/obs/unknown_sensor"] = np.zeros((STEP_COUNT, 3))
    assert_task_reproduces_file(lift_file, ["object", *ROBOT_KEYS])


def test_end_effector_velocity_matches_finite_difference(lift_file, tmp_path):
    import_data(
        lift_file, tmp_path / "demos", keys=["robot0_eef_pos", "robot0_eef_vel_lin", "robot0_eef_vel_ang"]
    )
    with open_task(lift_file, spec=Dataset(tmp_path / "demos").spec) as env:
        env.reset(0)
        previous, current = [env.step(np.eye(7)[1] / 2).observation for _ in range(8)][-2:]
    expected = (current["robot0_eef_pos"] - previous["robot0_eef_pos"]) * env.spec.rate_hz
    assert expected[1] > 0.05
    np.testing.assert_allclose(current["robot0_eef_vel_lin"], expected, atol=0.03)


def test_mismatched_observation_is_rejected_until_replayed(lift_file, tmp_path, cli):
    expected = read_array(lift_file, "obs/object")
    with h5py.File(lift_file, "r+") as file:
        file["data/demo_0/obs/object"][:, 2] += 0.02
    import_data(lift_file, tmp_path / "stored")
    status, _, error = cli(
        "train", "rce", "--task", lift_file, "--data", tmp_path / "stored", "--out", tmp_path / "run"
    )
    assert status == 1
    assert "'object': it differs" in error
    assert f"data import {lift_file} --task {lift_file}" in error
    import_data(lift_file, tmp_path / "replayed", task=lift_file)
    (episode,) = Dataset(tmp_path / "replayed").episodes()
    np.testing.assert_allclose(episode.observations["object_replayed"], expected, atol=2e-3)


def test_oversized_stored_key_is_rejected(lift_file):
    with h5py.File(lift_file, "r+") as file:
        file["data/demo_0/obs"].create_dataset("robot0_joint_pos", (STEP_COUNT, 10_001), "f4")
    with pytest.raises(SourceFormatError, match=r"robot0_joint_pos.* 10001"), open_task(lift_file):
        pass


def test_observations_of_other_version_are_rejected_without_states(lift_file):
    with h5py.File(lift_file, "r+") as file:
        del file["data/demo_0/states"]
    update_env_args(lift_file, "1.4.1")
    with pytest.raises(SourceFormatError, match=r"robosuite 1\.4\.1"), open_task(lift_file):
        pass


@pytest.mark.parametrize(
    ("changes", "error_type", "pattern"),
    [
        ({"controller_configs": "mine.json"}, EnvArgsError, "controller_configs is 'mine.json'"),
        ({"controller_configs": "BASIC"}, EnvArgsError, "controller_configs"),
        (
            {"controller_configs": {"type": "BASIC", "body_parts": {"right": "../arm"}}},
            EnvArgsError,
            "body_parts.right",
        ),
        ({"gripper_types": "<mujoco/>"}, EnvArgsError, "gripper_types is '<mujoco/>'"),
        ({"robots": ["Panda"] * 3}, EnvArgsError, "robots .*1 to 2"),
        ({"control_freq": 1e-9}, EnvArgsError, "control_freq .*1 to 500"),
        ({"task_config": {"num_markers": 10**6}}, EnvArgsError, "num_markers .*1 to 1000"),
        ({"table_full_size": [1, float("nan"), 1]}, EnvArgsError, "table_full_size.1 is nan"),
        ({"table_friction": [0] * 1000}, EnvArgsError, "table_friction .*128 items"),
        ({"padding": "x" * 2**18}, UserError, "limit"),
        ({"xml_path": "model"}, TaskError, "unexpected keyword argument 'xml_path'"),
        ({"env_name": "Lfit"}, TaskError, "Lfit not found"),
        ({"robots": "Nobody"}, TaskError, "Nobody"),
    ],
)
def test_invalid_env_args_are_rejected(lift_file, changes, error_type, pattern):
    update_env_args(lift_file, **changes)
    with pytest.raises(error_type, match=pattern) as exception_info, open_task(lift_file):
        pass
    assert str(lift_file) in str(exception_info.value)


def test_rendering_settings_of_file_are_ignored():
    recorded = {"has_renderer": True, "renderer_config": {"path": "/a"}, "camera_heights": 10**9}
    arguments = get_make_arguments({"env_name": "Lift", "robots": "Panda"} | recorded, "a file")
    assert arguments == {"env_name": "Lift", "robots": ["Panda"], "controller_configs": [None]}


def test_file_without_env_args_is_rejected(point_demos, tmp_path):
    (tmp_path / "text.hdf5").write_text("text")
    export_data(point_demos, tmp_path / "export.hdf5")
    patterns = {"missing": "missing.hdf5", "text": "text.hdf5.*HDF5", "export": "export.hdf5.*env_args"}
    for name, pattern in patterns.items():
        with pytest.raises(UserError, match=pattern), open_task(str(tmp_path / f"{name}.hdf5")):
            pass


def test_builtin_task_replays_file_with_observations(lift_file, tmp_path):
    update_env_args(lift_file, control_freq=20)
    import_data(lift_file, tmp_path / "demos", task="robosuite/Lift-rotation")
    (episode,) = Dataset(tmp_path / "demos").episodes()
    np.testing.assert_allclose(
        episode.observations["object_pos"], read_array(lift_file, "obs/object")[:, :3], atol=2e-3
    )
    assert Dataset(tmp_path / "demos").spec.high[3:6] == pytest.approx([0.15] * 3)


def test_robosuite_gym_wrapper_is_accepted_as_task():
    from robosuite.wrappers import GymWrapper

    wrapper = GymWrapper(make_robosuite_env("Lift", horizon=3, control_freq=10))
    with open_task(wrapper) as env:
        assert env.spec.rate_hz == 10
        assert env.max_episode_steps == 3
        first, other, repeated = (env.reset(seed).observation["state"] for seed in (1, 2, 1))
        assert np.array_equal(first, repeated)
        assert not np.array_equal(first, other)
        step_results = [env.step(np.zeros(7)) for _ in range(3)]
        assert [(result.success, result.ending) for result in step_results[1:]] == [
            (False, None),
            (False, Ending.TRUNCATED),
        ]
        env.reset(1)
        wrapper.sim.data.qpos[11] += 0.3  # the cube's height
        assert env.step(np.zeros(7)).success
    with open_task(gymnasium.wrappers.TimeLimit(wrapper, 2)) as env:
        assert env.max_episode_steps == 2
    with pytest.raises(TaskError, match="GymWrapper"), open_task(wrapper.unwrapped):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "keys"),
    [
        ("NutAssemblySquare", {}, ["object", *ROBOT_KEYS]),
        ("Door", {"robots": "UR5e", "gripper_types": "Robotiq140Gripper"}, ["object", "robot0_joint_vel"]),
        ("TwoArmLift", {"robots": ["Panda", "Sawyer"]}, ["object", "robot0_eef_pos", "robot1_gripper_qpos"]),
        ("TwoArmLift", {"robots": "Baxter"}, ["object", "robot0_left_eef_pos"]),
        ("TwoArmTransport", {"robots": ["Panda", "Panda"]}, ["object"]),
        ("ToolHang", {}, ["object"]),
        ("Wipe", {}, ["robot0_eef_pos"]),
    ],
)
def test_other_tasks_and_robots_reproduce_stored_observations(tmp_path, name, arguments, keys):
    path = record_file(tmp_path / "demos.hdf5", name, keys, **arguments)
    import_data(path, tmp_path / "demos")
    assert assert_task_reproduces_file(path, keys) == Dataset(tmp_path / "demos").spec


@pytest.mark.slow
def test_robosuite_1_4_controller_uses_world_frame(tmp_path):
    arm = ROBOSUITE_1_4_CONTROLLER | {"input_ref_frame": "world", "gripper": {"type": "GRIP"}}
    keys = ["robot0_eef_pos", "robot1_eef_pos"]
    composite = {"type": "BASIC", "body_parts": {"right": arm}}
    arguments = {"robots": ["Panda", "Panda"], "controller_configs": composite, "lite_physics": False}
    path = record_file(tmp_path / "demos.hdf5", "TwoArmLift", keys, **arguments)
    update_env_args(
        path, "1.4.1", controller_configs=ROBOSUITE_1_4_CONTROLLER, env_configuration="single-arm-opposed"
    )
    assert_task_reproduces_file(path, keys)
    update_env_args(path, "1.4.1", robots="Baxter", env_configuration="bimanual")
    with h5py.File(path, "r+") as file:
        del file["data/demo_0"]
    with open_task(path) as env:
        start = env.reset(0).observation
        for _ in range(5):
            frame = env.step(np.eye(14)[9]).observation  # the left arm's z, after the right gripper
        assert frame["robot0_left_eef_pos"][2] - start["robot0_left_eef_pos"][2] > 0.02


@pytest.mark.slow
@pytest.mark.parametrize("upright", [True, False])
def test_rendered_images_match_stored_orientation(tmp_path, upright):
    sizes = {"camera_heights": 48, "camera_widths": 64}
    path = record_file(tmp_path / "demos.hdf5", "Lift", ["agentview_image"], cameras=True, **sizes)
    with h5py.File(path, "r+") as file:
        images = file["data/demo_0/obs/agentview_image"]
        expected = images[:][:, ::-1] if upright else images[:]
        images[:] = expected
    with open_task(path) as env:
        image = env.reset(SEED).observation["agentview_image"]
    assert np.abs(image - expected[0].astype(float)).mean() < 8


@pytest.mark.slow
def test_cameras_are_rendered_on_request_for_import_training_and_evaluation(lift_file, tmp_path, cli):
    options = ("--camera", "agentview,robot0_eye_in_hand", "--size", 32, 24, "--success", "last")
    assert (
        cli("data", "import", lift_file, "--out", tmp_path / "demos", "--keys", *ROBOT_KEYS, *options)[0] == 0
    )
    (episode,) = Dataset(tmp_path / "demos").episodes()
    assert list(episode.observations) == [*ROBOT_KEYS, "agentview_image", "robot0_eye_in_hand_image"]
    images = episode.observations["robot0_eye_in_hand_image"]
    assert images.shape == (STEP_COUNT, 24, 32, 3)
    assert (images[0] != images[-1]).any()
    policy = train(
        "rce", tmp_path / "run", task=lift_file, data=tmp_path / "demos", steps=4, settings=SMALL_SETTINGS
    )
    assert evaluate(policy, lift_file, episodes=1).episodes == 1
    error = cli("data", "import", lift_file, "--out", tmp_path / "other", "--camera", "agentvew")[2]
    assert "'agentview_image'" in error


@pytest.mark.slow
def test_collect_report_sweep_and_simulated_robot_accept_task_file(lift_file, tmp_path, monkeypatch):
    class InProcessExecutor:
        def __init__(self, address):
            pass

        def put_object(self, files):
            return files

        def close(self):
            pass

        def run_calls(self, function, calls, cpus, gpus):
            return ((key, function(*arguments)) for key, arguments in calls.items())

    import_data(lift_file, tmp_path / "demos")
    dataset = Dataset(collect(lift_file, tmp_path / "demos", policy="random", episodes=1))
    assert dataset.info().transitions == 7 + 20
    with pytest.raises(TaskError, match="scripted"):
        collect(lift_file, tmp_path / "demos")
    assert create_sim_robot_config(str(lift_file)).episode_steps == 20
    monkeypatch.setattr("robot_rl.workflows.sweep.runner.RayExecutor", InProcessExecutor)
    monkeypatch.setattr("robot_rl.console.console.quiet", False)  # restores it after a worker sets it
    fields = {"presets": "rce", "tasks": "lift.hdf5", "data": "demos", "steps": 4, "episodes": 1}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(fields))
    sweep(tmp_path / "sweep.yaml", tmp_path / "sweep")
    (result,) = json.loads((tmp_path / "sweep/results.json").read_text())
    run = tmp_path / "sweep" / result["run"]
    assert result["ever_solved"] == 0
    assert load_checkpoint(run).config.task == str(lift_file)
    assert "Ever solved: 0%" in report(run, tmp_path / "report.html", episodes=1).read_text()
    resume(run, steps=5, task=lift_file.rename(tmp_path / "moved.hdf5"))
    assert load_checkpoint(run).progress.steps == 5


@pytest.mark.slow
@requires_public_data
@pytest.mark.parametrize("name", ["lift", "can", "square"])
def test_public_demo_actions_reproduce_success_and_observations(tmp_path, name):
    path = PUBLIC_DATA_DIRECTORY / f"robomimic/{name}_ph.hdf5"
    import_data(path, tmp_path, episodes=1)
    (episode,) = Dataset(tmp_path).episodes()
    with open_task(path) as env:
        assert env.spec == Dataset(tmp_path).spec
        env.reset(0)
        env.simulator.restore_state(read_array(path, "states")[0])
        step_results = [env.step(action) for action in read_array(path, "actions")]
    assert step_results[-1].success
    for key, stored in episode.observations.items():
        simulated = [result.observation[key] for result in step_results[:-1]]
        assert np.median(np.abs(simulated - stored[1:]).max(1)) < 0.05
