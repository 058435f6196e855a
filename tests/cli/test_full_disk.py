"""Every command that writes, on a real file system with several amounts of free space."""

import ctypes
import multiprocessing
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch

from robot_datasets import Dataset
from robot_datasets.atomic_io import RESERVE_BYTES
from robot_rl import collect, train
from robot_rl.training.run.checkpoint import load_checkpoint
from tests.support.synthetic import SMALL_SETTINGS

CLONE_NEWNS = 0x20000
NO_PERMISSION_STATUS = 77
FORK = multiprocessing.get_context("fork")
COMMANDS = [
    "collect arm/reach-pixels --out data --episodes 3",
    "data mark data 0 --frames 0:5",
    "data merge data --out merged",
    "data export data --out out.hdf5",
    "data export data --out lerobot",
    "data import source.hdf5 --out data",
    "export run --out run/policy.onnx --overwrite",
    "resume run --steps 200",
    "train bc --data data --out new --steps 2",
    "eval run/policy.onnx --task arm/reach --episodes 1 --video video.mp4",
    "report run --out report.html --episodes 1",
]


def run_in_child(function):
    """Return the exit status of a forked process that calls `function`."""

    def call_function():
        torch.set_num_threads(1)
        sys.exit(function())

    process = FORK.Process(target=call_function)
    process.start()
    process.join()
    return process.exitcode


@pytest.fixture(scope="module")
def initial_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("initial")
    demos = collect("arm/reach", directory / "demos", episodes=1)
    train(
        "rce",
        directory / "run",
        task="arm/reach",
        data=demos,
        steps=100,
        settings=SMALL_SETTINGS | {"threads": 1},
    )
    script = "robot_rl.export_data(robot_rl.collect('arm/reach-pixels', 'data', episodes=1), 'source.hdf5')"
    subprocess.run([sys.executable, "-c", f"import robot_rl; {script}"], cwd=directory, check=True)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_full_disk_gives_one_error_without_data_loss(initial_directory, tmp_path, command):
    disk = tmp_path / "mount"
    disk.mkdir()
    stderr_path = tmp_path / "stderr"
    original_contents = {
        path.relative_to(initial_directory): path.read_bytes()
        for path in initial_directory.rglob("*")
        if path.is_file()
    }

    def run_command():
        os.dup2(os.open(stderr_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        os.execv(sys.executable, [sys.executable, "-m", "robot_rl.cli", *command.split()])

    def run_on_full_disk():
        if ctypes.CDLL(None).unshare(CLONE_NEWNS) or os.system("mount --make-rprivate /"):
            return NO_PERMISSION_STATUS
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", disk], check=True)
        failure_count = 0
        for free_bytes in (0, 8192, 40_000, RESERVE_BYTES + 100_000):
            os.chdir(shutil.copytree(initial_directory, disk / "work"))
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - free_bytes))
            status = run_in_child(run_command)
            stderr = stderr_path.read_text()
            (disk / "filler").unlink()
            assert status in (0, 1), stderr
            assert "Traceback" not in stderr, stderr
            if status:
                failure_count += 1
                assert re.search("space|disk", stderr.splitlines()[-1].replace(str(disk), "")), stderr
                dataset = Dataset("data")
                assert list(dataset.episodes())
                assert not dataset.damaged
                assert (
                    load_checkpoint(disk / "work/run").iteration_count
                    >= load_checkpoint(initial_directory / "run").iteration_count
                )
                for path, content in original_contents.items():
                    assert command.startswith("resume") or path.read_bytes() == content, path
                assert run_in_child(run_command) == 0 or "resume" in stderr_path.read_text()
            shutil.rmtree(disk / "work")
        assert failure_count
        return 0

    status = run_in_child(run_on_full_disk)
    if status == NO_PERMISSION_STATUS:
        pytest.skip("needs permission to mount a file system")
    assert status == 0
