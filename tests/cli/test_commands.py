"""Argument parsing and error reporting of robot-rl."""

import re
import shutil
import subprocess
import sys

import pytest
import yaml

from robot_rl import collect
from robot_rl.training.run.checkpoint import load_checkpoint


def test_train_accumulates_repeated_options(cli, tmp_path, point_demos):
    data_options = ["--data", point_demos, point_demos, "--data", point_demos]
    set_options = ["--set", "update.learning_rate=1e-3", "--set", "seed=4"]
    status, _, _ = cli("train", "bc", "--out", tmp_path, "--steps", 2, *data_options, *set_options)
    assert status == 0
    checkpoint = load_checkpoint(tmp_path)
    assert checkpoint.arrays["replay.demo_pool.count"] == 600
    assert checkpoint.config.update.learning_rate == 0.001
    assert checkpoint.config.seed == 4


def test_print_config_gives_values_with_origins_and_writes_nothing(cli, tmp_path, point_demos):
    options = ["--data", point_demos, "--out", tmp_path / "run", "--set", "update.discount=0.5"]
    status, stdout, _ = cli("train", "bc", *options, "--print-config")
    assert status == 0
    assert yaml.safe_load(stdout)["update"]["discount"] == 0.5
    assert re.search(r"discount: 0.5 +# .*user", stdout)
    assert re.search(r"offline: true +# .*preset", stdout)
    assert not any(tmp_path.iterdir())


# Each invalid command, with the names and values that its error message must contain.
INVALID_COMMANDS = {
    "train bc": ["--out"],
    "collect arm/lfit --out new": ["'lift'"],
    "collect lift --out new": ["task", "'lift'"],
    "collect gym/Nope-v0 --out new": ["Gymnasium", "Nope-v0"],
    "collect gym/Pendulum-v1 --out new": ["Pendulum-v1", "scripted"],
    "collect arm/lift --out new --policy scriptd": ["policy", "scriptd"],
    "collect arm/lift --out new --episodes 0": ["episodes", "1"],
    "collect arm/lift --out new --seed -1": ["seed", "0"],
    "collect arm/lift --out new --epsiodes 3": ["--episodes"],
    "collect arm/lift --out new --policy random --examples-only": ["--examples-only", "--policy scripted"],
    "collect arm/lift --out demos": ["mismatch", "observations"],
    "collect arm/lift --out new --policy run/policy.onnx": ["mismatch", "observations"],
    "collect arm/lift --out junk.onnx": ["junk.onnx", "file"],
    "trian rce": ["'trian rce'"],
    "train rec --out new": ["preset", "'rec'"],
    "train rce --out new --data demos": ["task"],
    "train rce --out new --task arm/lift": ["--data"],
    "train rce --out new --task arm/lift --data missing": ["missing", "dataset"],
    "train rce --out new --task arm/lift --data run": ["run", "episodes"],
    "train rce --out new --task arm/lift --data demos": ["mismatch", "observations"],
    "train rce --out new --task gym/Point-v0 --data unlabeled": ["success examples"],
    "train rce --out run --task gym/Point-v0 --data demos": ["already", "run"],
    "train rce --out demos --task gym/Point-v0 --data demos": ["demos", "empty"],
    "train sac --out new --task arm/lift-pixels --set policy_keys=[wirst]": ["'wrist'"],
    "train sqil --out new --set cameras.history=2": ["cameras.history"],
    "train rce-mbpo --out new --set offline=true updates_per_step=1": ["rce-offline"],
    "train rce-offline --out new --data unlabeled": ["success examples"],
    "data import demos --out new": ["PNG", "JPEG"],
    "train sac --out new --task arm/lift --device tpu": ["device", "'tpu'"],
    "train sac --out new --task arm/lift --steps 0": ["steps: Input should be greater"],
    "train sac --out new --task arm/lift --steps 99999999999": ["steps: Input should be less"],
    "train sac --out new --set update.discont=0.9": ["'update.discont'", "'discount'"],
    "train rce --out new --set objective.los=squared": ["'objective.los'", "'loss'"],
    "train rce --out new --set update.discount=1.5": ["update.discount: Input should be less than 1"],
    "train rce --out new --set update.discount": ["KEY=VALUE"],
    "train rce --out new --set detector=null": ["detector"],
    "train sqil --out new --set detector.rows=8": ["objective", "detector"],
    "train mbpo --out new --task arm/lift-pixels": ["'camera'"],
    "train mbpo --out new": ["task"],
    "train mve --out new --data demos": ["task"],
    "train mbpo --out new --task gym/Point-v0 --set head_start=10": ["--data"],
    "train mbpo --out new --task gym/Point-v0 --set model=null": ["model", "imagination"],
    "train mbpo --out new --task gym/Point-v0 --set model.elites=9": ["elites", "members"],
    "train mbpo --out new --task gym/Point-v0 --set model.alive=[{}]": ["observation", "'state'"],
    "train mbpo --out new --task gym/Hopper-v5 --set imagination.growth.end=9": ["growth", "end", "start"],
    "train mbpo --out new --set imagination.horizn=2": ["'imagination.horizn'", "'horizon'"],
    "train model-pg --out new --set imagination.starts=8000": ["250,000"],
    "train mve --out new --set detector.rows=8": ["rce-mbpo"],
    "train backprop --out new --set objective.kind=sac": ["objective=null"],
    "resume demos": ["demos", "run"],
    "resume broken": ["broken/checkpoint.npz"],
    "resume run --steps 10": ["500", "steps"],
    "export run --out junk.onnx": ["junk.onnx", "exists"],
    "export run --out run/checkpoint.npz --overwrite": [".onnx"],
    "eval missing.onnx --task arm/lift": ["missing.onnx", "file"],
    "eval junk.onnx --task arm/lift": ["junk.onnx", "ONNX"],
    "eval run/policy.onnx --task arm/lift": ["mismatch", "observations"],
    "eval run/policy.onnx --task gym/Point-v0 --video new.avi": ["new.avi", ".mp4", ".gif"],
    "report run --out new.txt": ["new.txt", ".html"],
    "report run --out new.html --episodes -1": ["--episodes", "-1"],
    "demo --out .": ["run", "--out"],
    "data info missing": ["missing", "dataset"],
    "data mark demos 0 --frames 1-3": ["--frames", "'1-3'"],
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, point_run, point_demos):
    """A directory with the files that INVALID_COMMANDS refer to."""
    directory = tmp_path_factory.mktemp("workspace")
    shutil.copytree(point_demos, directory / "demos")
    shutil.copytree(point_run, directory / "run")
    collect("gym/Point-v0", directory / "unlabeled", policy="random", episodes=1)
    (directory / "junk.onnx").write_text("junk")
    (directory / "broken").mkdir()
    (directory / "broken/checkpoint.npz").write_bytes((point_run / "checkpoint.npz").read_bytes()[:5000])
    return directory


def read_tree(directory):
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


@pytest.mark.parametrize("command", INVALID_COMMANDS)
def test_invalid_command_fails_without_modifying_files(cli, tmp_path, monkeypatch, workspace, command):
    shutil.copytree(workspace, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    original_tree = read_tree(tmp_path)
    status, stdout, stderr = cli(*command.split())
    assert status not in (0, None)
    for expected_text in INVALID_COMMANDS[command]:
        assert expected_text in stderr
    assert not stdout
    assert read_tree(tmp_path) == original_tree


def test_help_does_not_import_large_libraries():
    code = "import sys; from robot_rl.cli.main import main; main(['--help']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "usage: robot-rl" in output
    assert not {"torch", "numpy", "mujoco", "onnxruntime"} & set(output.split())
