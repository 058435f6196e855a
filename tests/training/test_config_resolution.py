"""Rules for the task and data, their priority below the user's settings, and the printed config."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from robot_rl import collect, train
from robot_rl.training.api import describe_config
from robot_rl.training.config.layers import RunFacts
from robot_rl.training.config.presets import PRESETS
from robot_rl.training.config.resolution import build_config, resolve_config
from robot_rl.training.run.checkpoint import load_checkpoint
from tests.support.pixel_env import SMALL_PIXEL_NETWORKS, RedBarEnv, RedBarScriptedPolicy
from tests.support.synthetic import SMALL_SETTINGS, PointEnv


@pytest.mark.parametrize("preset", ["rce", "sqil"])
@pytest.mark.parametrize("has_cameras", [False, True])
@pytest.mark.parametrize("robot", [None, "a"])
def test_demos_replace_random_steps_with_pretraining(preset, has_cameras, robot):
    config = build_config(
        preset, {"robot": robot}, transition_count=700, has_cameras=has_cameras, has_demos=True
    )
    assert (config.random_steps, config.head_start) == (0, 2100)
    assert build_config(preset, {"robot": robot}, has_cameras=has_cameras).random_steps > 0


@pytest.mark.parametrize("rate_hz", [20, 80, 200])
def test_horizon_without_demos_is_constant_in_seconds(rate_hz):
    config = build_config("rce", {}, rate_hz=rate_hz)
    assert config.update.discount**rate_hz == pytest.approx(0.9**20)
    assert config.objective.n_step / rate_hz == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("settings", "expected_head_start"),
    [
        ({"update.target_entropy": -1}, 200),
        ({"mix.demo_share": 0}, 0),
        ({"update.cloning": 0}, 0),
        ({"mix.imitation": None}, 600),
        ({"chunks": None}, 200),
        ({"offline": True}, 0),
        ({"head_start": 5}, 5),
        ({"model": {"network": {"hidden": [8]}}, "imagination": {"kind": "rollouts"}}, 0),
    ],
)
def test_single_override_is_compatible_with_rules(
    settings, expected_head_start, point_demos, tmp_path, no_export
):
    train("rce", tmp_path, task=PointEnv(), data=point_demos, steps=40, settings=SMALL_SETTINGS | settings)
    checkpoint = load_checkpoint(tmp_path)
    assert checkpoint.config.head_start == expected_head_start
    assert checkpoint.iteration_count > expected_head_start


def test_origin_is_last_layer_that_sets_value():
    facts = RunFacts(has_cameras=True, inherited_settings={"threads": 4, "averaged_rounds": 9})
    overrides = {"threads": 3, "steps": 10, "update.actor": {"hidden": [8]}}
    origins = resolve_config("rce", overrides, facts).origins
    expected = {
        "checkpoint_seconds": "schema default",
        "objective.kind": "preset rce",
        "mix.imitation": "rule: no demos",
        "update.discount": "rule: cameras without demos",
        "update.polyak": "rule: cameras",
        "averaged_rounds": "inherited from --start",
        "threads": "user",
        "update.actor.hidden": "user",
        "update.actor.layer_norm": "schema default",
        "random_steps": "rule: short run",
    }
    assert {key: origins[key] for key in expected} == expected


@pytest.mark.parametrize("preset", PRESETS)
def test_yaml_round_trips_with_comment_on_each_value(preset):
    resolved = resolve_config(
        preset, {"task": "gym/Hopper-v5", "data": ["a #b: c", "[d]", "null"]}, RunFacts()
    )
    text = resolved.to_yaml()
    assert yaml.safe_load(text) == resolved.config.model_dump(mode="json")
    assert all("  # " in line or line.endswith(":") for line in text.splitlines())


def describe_and_train(tmp_path, **arguments):
    """Check that `describe_config` writes no file and predicts config.yaml. Return its lines by key."""
    existing_paths = set(tmp_path.rglob("*"))
    text = describe_config("rce", **arguments)
    assert set(tmp_path.rglob("*")) == existing_paths
    train("rce", tmp_path / "run", **arguments)
    assert yaml.safe_load(text) == yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    return {line.partition(":")[0]: line for line in text.splitlines()}


def test_described_config_matches_state_run(point_demos, tmp_path, monkeypatch, no_export):
    monkeypatch.chdir(tmp_path)
    lines = describe_and_train(
        tmp_path, task="gym/Point-v0", data=point_demos, steps=2, seed=3, settings=SMALL_SETTINGS
    )
    assert lines["seed"].endswith("# user")
    assert lines["head_start"].endswith("# rule: chunks")


def test_described_config_matches_camera_run(tmp_path, monkeypatch, no_export):
    monkeypatch.chdir(tmp_path)
    demos = collect(RedBarEnv(), tmp_path / "demos", policy=RedBarScriptedPolicy(), episodes=1)
    settings = SMALL_PIXEL_NETWORKS | {"head_start": 1}
    lines = describe_and_train(
        tmp_path, task=RedBarEnv(), data=demos, steps=2, device="cpu", settings=settings
    )
    assert lines["bfloat16"].endswith("# rule: cameras")


def test_described_config_matches_fine_tuning_run(point_run, tmp_path, no_export):
    lines = describe_and_train(tmp_path, task=PointEnv(), start=point_run, steps=2)
    assert lines["data"].endswith("# inherited from --start")


@pytest.mark.slow
def test_task_benchmark_resumes_from_cached_results(tmp_path):
    def run_benchmark(*evaluation_steps):
        command = [sys.executable, "-m", "benchmarks.tasks", "--out", tmp_path, "--tasks", "arm/reach"]
        command += [
            "--parts",
            "rce",
            "--jobs",
            "1",
            "--settings",
            "head_start=10",
            "--marks",
            *evaluation_steps,
        ]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[2])
        return json.loads(output.splitlines()[-1])

    first = run_benchmark("100")
    second = run_benchmark("100", "200")
    ((success_at_100,),) = first["success"]["arm/reach"]["rce"]
    assert second["success"]["arm/reach"]["rce"] == [[success_at_100, second["mean"]]]
    assert (tmp_path / "tasks.png").exists()
