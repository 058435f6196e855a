"""Sweeps, on a real Ray cluster in a private network namespace."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from benchmarks.support.cli_process import ROBOT_RL_COMMAND
from benchmarks.support.network_namespace import isolate_network
from robot_rl import OnnxPolicy, collect
from robot_rl.config_loading import load_config_file
from robot_rl.errors import TaskError
from robot_rl.training.config.resolution import build_config
from robot_rl.training.run.checkpoint import load_checkpoint
from robot_rl.workflows.sweep.grid import SweepConfig, TaskInputs
from robot_rl.workflows.sweep.worker import write_result

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
SMALL_NETWORKS = {"update.actor.hidden": [[16]], "update.critic.hidden": [[16]], "mix.batch_size": 16}
# Values as /proc/net/tcp and tcp6 write them.
TCP_LISTEN = "0A"
IPV4_LOOPBACK = "0100007F"
IPV6_LOOPBACK = "0" * 24 + "01000000"


@pytest.fixture
def private_network(monkeypatch):
    # The directory is in /tmp because the length of a Unix socket's path is limited.
    with isolate_network() as is_isolated, TemporaryDirectory(dir="/tmp") as ray_directory:
        if not is_isolated:
            pytest.skip("needs permission to create a network namespace")
        monkeypatch.setenv("RAY_TMPDIR", ray_directory)
        monkeypatch.setenv("HOME", ray_directory)
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        yield


@pytest.fixture
def no_ray(monkeypatch):
    """Makes a sweep in this process fail if it starts Ray."""
    monkeypatch.setattr("robot_rl.workflows.sweep.runner.RayExecutor", None)


def write_sweep_file(directory, **fields):
    path = directory / "sweep.yaml"
    path.write_text(yaml.safe_dump(fields))
    return path


def get_listening_addresses():
    """Return the local addresses of this network namespace's listening TCP sockets."""
    addresses = set()
    for path in (Path("/proc/thread-self/net/tcp"), Path("/proc/thread-self/net/tcp6")):
        for line in path.read_text().splitlines() if path.exists() else ():
            _, local_address, _, state, *_ = line.split()
            if state == TCP_LISTEN:
                addresses.add(local_address.partition(":")[0])
    return addresses


def test_documented_sweep_expands_to_all_combinations(tmp_path):
    (guide_path,) = DOCS_DIRECTORY.rglob("sweeps.md")
    (example,) = re.findall(r"```yaml\n(.*?)```", guide_path.read_text(), re.DOTALL)
    (tmp_path / "sweep.yaml").write_text(example)
    sweep_config = load_config_file(SweepConfig, tmp_path / "sweep.yaml")
    inputs_by_task = dict.fromkeys(sweep_config.tasks, TaskInputs((tmp_path,)))
    trials = sweep_config.build_trials(inputs_by_task, {tmp_path: "a"})
    directories = {trial.directory for trial in trials}
    assert len(directories) == 24
    configs = [build_config(trial.preset, trial.settings) for trial in trials]
    assert {(config.update.discount, config.update.actor.hidden, config.steps) for config in configs} == {
        (0.95, (128, 128), 5000),
        (0.97, (128, 128), 5000),
    }
    trials_with_new_data = sweep_config.build_trials(inputs_by_task, {tmp_path: "changed"})
    assert directories.isdisjoint(trial.directory for trial in trials_with_new_data)


@pytest.mark.parametrize(
    ("fields", "expected_pattern"),
    [
        ({"presets": ["rec"]}, "preset.*'rec'"),
        ({"preset": ["rce"]}, "'presets'"),
        ({"presets": "rce", "settings": {"update.discont": [0.9]}}, "'discount'"),
        ({"presets": "rce", "settings": {"update.discount": [0.9, 2]}}, "less than 1"),
        ({"presets": "rce", "tasks": "arm/lfit"}, "'lift'"),
        ({"presets": "bc", "seeds": 3}, r"seeds: .*\[0, 1, 2\]"),
        ({"presets": "bc", "data": "missing"}, "missing.*dataset"),
        ({"presets": "bc", "tasks": "arm/lift", "data": {"arm/push": "demos"}}, "'arm/push'.*tasks"),
        ({"presets": "sac", "seeds": list(range(200)), "settings": {"steps": list(range(1, 99))}}, "10,000"),
    ],
)
def test_invalid_sweep_file_fails_before_ray_starts(tmp_path, cli, no_ray, fields, expected_pattern):
    status, _, stderr = cli("sweep", write_sweep_file(tmp_path, **fields), "--out", tmp_path / "out")
    assert status == 1
    assert re.search(expected_pattern, stderr)
    assert not (tmp_path / "out").exists()


def test_local_sweep_continues_after_failed_run(tmp_path, private_network, cli, no_ray):
    """Also checks that Ray listens on loopback only, and that a second sweep skips the finished run."""
    dataset = collect("arm/reach", tmp_path / "demos", episodes=2)
    output_directory = tmp_path / "out"
    fields = {"presets": "bc", "tasks": "arm/reach", "data": "demos", "steps": 20, "episodes": 1}
    settings = SMALL_NETWORKS | {"update.learning_rate": [0.001, 1e30]}
    sweep_path = write_sweep_file(tmp_path, **fields, settings=settings)
    command = [*ROBOT_RL_COMMAND, "sweep", sweep_path, "--out", output_directory]
    addresses = set()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            addresses |= get_listening_addresses()
            time.sleep(0.2)
        stderr = process.stderr.read()
    assert process.returncode == 1
    assert "1 of 2 runs failed" in stderr
    assert "diverged" in stderr
    assert "Traceback" not in stderr
    assert addresses
    assert all(address.endswith(IPV4_LOOPBACK) or address == IPV6_LOOPBACK for address in addresses)
    (result,) = json.loads((output_directory / "results.json").read_text())
    run_directory = output_directory / result["run"]
    assert result["episodes"] == 1
    assert load_checkpoint(run_directory).config.data == (str(dataset),)
    assert OnnxPolicy(run_directory / "policy.onnx").spec.rate_hz == 20

    (output_directory / "report.html").unlink()
    write_sweep_file(tmp_path, **fields, settings=SMALL_NETWORKS | {"update.learning_rate": 0.001})
    status, _, stderr = cli("sweep", sweep_path, "--out", output_directory)
    assert status == 0
    assert "of which 1 are finished" in stderr
    assert "video/mp4" in (output_directory / "report.html").read_text()


def test_result_keeps_metrics_when_video_fails(point_run, tmp_path, monkeypatch):
    def raise_render_error(*arguments):
        raise TaskError("no renderer")

    monkeypatch.setattr("robot_rl.workflows.evaluate.open_video_writer", raise_render_error)
    run_directory = shutil.copytree(point_run, tmp_path / "run")
    write_result(run_directory, episode_count=2, record_video=True)
    result = json.loads((run_directory / "result.json").read_text())
    assert result["episodes"] == 2
    assert "no renderer" in result["summary"]


def has_started_run(temporary_directory):
    """Whether a worker with this TMPDIR has a run that is training, or was killed."""
    with suppress(OSError):
        return any(temporary_directory.glob("*/run/metrics.jsonl"))


@pytest.mark.slow
def test_sweep_without_shared_disk_survives_node_failure(tmp_path, private_network, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    driver_directory = tmp_path / "driver"
    driver_directory.mkdir()
    collect("arm/reach", driver_directory / "demos", episodes=2)
    sweep_path = write_sweep_file(
        driver_directory,
        presets="bc",
        tasks="arm/reach",
        data="demos",
        seeds=[0, 1, 2],
        steps=3000,
        episodes=5,
        settings=SMALL_NETWORKS,
    )
    output_directory = driver_directory / "out"
    ray_executable = Path(sys.executable).with_name("ray")
    nodes = []

    def start_node(name, *options):
        """A PID namespace lets one signal kill the entire node. A mount hides the driver's directory."""
        (tmp_path / name).mkdir()
        unshare_command = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
        mount_command = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', driver_directory]
        ray_command = [ray_executable, "start", "--block", "--num-cpus=1", "--disable-usage-stats", *options]
        environment = os.environ | {"TMPDIR": str(tmp_path / name)}
        nodes.append(subprocess.Popen([*unshare_command, *mount_command, *ray_command], env=environment))

    try:
        start_node("head", "--head", "--port=6379", "--include-dashboard=false")
        start_node("second", "--address=127.0.0.1:6379", "--min-worker-port=20000", "--max-worker-port=20100")
        command = [
            *ROBOT_RL_COMMAND,
            "sweep",
            sweep_path,
            "--out",
            output_directory,
            "--address",
            "127.0.0.1:6379",
        ]
        with subprocess.Popen(command) as process:
            while not has_started_run(tmp_path / "second"):
                assert process.poll() is None
                time.sleep(0.05)
            nodes[1].kill()
            assert process.wait(240) == 0
    finally:
        for node in nodes:
            node.kill()
            node.wait()
    assert has_started_run(tmp_path / "second")  # the node was killed before that run finished
    results = json.loads((output_directory / "results.json").read_text())
    assert [load_checkpoint(output_directory / result["run"]).iteration_count for result in results] == [
        3000
    ] * 3
