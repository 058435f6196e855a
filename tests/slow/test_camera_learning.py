"""Learning from photos and offline learning, through the commands in docs/benchmarks.md."""

import json
import subprocess
import sys

import pytest

from benchmarks import learning
from robot_rl import OnnxPolicy, collect

pytestmark = pytest.mark.slow

SHORT_HORIZON_SETTINGS = (
    "offline=true",
    "objective.n_step=1",
    "update.discount=0.7",
    "update.entropy_weight=0.01",
    "update.actor.hidden=[64,64]",
    "update.critic.hidden=[64,64]",
    "update.learning_rate=0.001",
    "update.polyak=0.02",
    "mix.batch_size=128",
    "averaged_rounds=500",
)
CLI_WITHOUT_SIMULATORS_SCRIPT = """
import sys
sys.modules.update(mujoco=None, robosuite=None, metaworld=None)
from robot_rl.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def measure_success_rate(capsys, output_directory, task, preset, **options):
    learning.main(output_directory, task, (preset,), (0,), **options)
    return json.loads(capsys.readouterr().out.splitlines()[-1])["success"][preset][0]


def test_rce_learns_reach_from_100_photos(capsys, tmp_path):
    assert (
        measure_success_rate(capsys, tmp_path, "arm/reach-pixels", "rce", examples=100, photos="wrist") >= 0.8
    )


def test_rce_paper_learns_reach_offline(capsys, tmp_path):
    options = {"examples": 200, "random_episodes": 500, "steps": 12_000, "settings": SHORT_HORIZON_SETTINGS}
    assert measure_success_rate(capsys, tmp_path, "arm/reach", "rce-paper", **options) >= 0.8


def test_offline_training_requires_no_simulator(tmp_path):
    demos = collect("arm/lift-pixels", tmp_path / "demos", episodes=2)
    arguments = ["train", "rce-offline", "--data", demos, "--out", tmp_path / "run", "--steps", "5"]
    subprocess.run([sys.executable, "-c", CLI_WITHOUT_SIMULATORS_SCRIPT, *arguments], check=True)
    assert OnnxPolicy(tmp_path / "run" / "policy.onnx").has_success_classifier
