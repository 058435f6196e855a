"""Input that is too deep or too large gives one error message, within a memory limit."""

import io
import multiprocessing
import resource
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import torch

from robot_rl.cli.main import main
from tests.support.format_fixtures import write_lerobot_dataset, write_robomimic_file

DEEPLY_NESTED = "[" * 100_000 + "]" * 100_000
EXPONENTIAL_ALIASES = "[&a0 [1,1], " + ", ".join(f"&a{n + 1} [*a{n},*a{n},*a{n}]" for n in range(40)) + "]"
MEMORY_HEADROOM_BYTES = 2**30
TRAIN_COMMAND = "train rce --task gym/Point-v0 --data data --out new --steps 20 --set"


def write_nested_attribute(path, group_name, name):
    with h5py.File(path, "r+") as file:
        file[group_name].attrs[name] = DEEPLY_NESTED


def corrupt_dataset_spec():
    for path in Path("data").iterdir():
        write_nested_attribute(path, "/", "spec")


def corrupt_edit_history():
    Path("data/.history").mkdir()
    Path("data/.history/00000001.json").write_text(DEEPLY_NESTED)


def create_corrupt_lerobot_dataset():
    write_lerobot_dataset(Path("source"))
    Path("source/meta/info.json").write_text(DEEPLY_NESTED)


def corrupt_policy_spec():
    model = onnx.load("run/policy.onnx")
    properties = {metadata.key: metadata for metadata in model.metadata_props}
    properties["robot_rl.spec"].value = DEEPLY_NESTED
    onnx.save(model, "run/policy.onnx")


def append_oversized_array():
    array_format = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, array_format)
    with zipfile.ZipFile("run/checkpoint.npz", "a") as archive:
        archive.writestr("huge.npy", header.getvalue())


# The setup function, the command, and text that the error must contain.
CASES = {
    "nested setting": (lambda: None, f"{TRAIN_COMMAND} steps={DEEPLY_NESTED}", "--set"),
    "aliased setting": (lambda: None, f"{TRAIN_COMMAND} mix={EXPONENTIAL_ALIASES}", "--set"),
    "many layers": (lambda: None, f"{TRAIN_COMMAND} update.actor.hidden=[{'8192,' * 200}]", "update.actor"),
    "nested robot": (lambda: Path("a.yaml").write_text(DEEPLY_NESTED), "doctor a.yaml", "too deep"),
    "aliased sweep": (
        lambda: Path("a.yaml").write_text(EXPONENTIAL_ALIASES),
        "sweep a.yaml --out new",
        "too long",
    ),
    "dataset spec": (corrupt_dataset_spec, "data info data", "episodes"),
    "history": (corrupt_edit_history, "data undo data", ".history"),
    "lerobot": (create_corrupt_lerobot_dataset, "data import source --out new", "source"),
    "robomimic": (
        lambda: write_nested_attribute(write_robomimic_file("source.hdf5"), "data", "env_args"),
        "data import source.hdf5 --out new",
        "source.hdf5",
    ),
    "policy": (corrupt_policy_spec, "eval run/policy.onnx --task gym/Point-v0", "policy.onnx"),
    "header": (lambda: np.savez("run/checkpoint.npz", header=DEEPLY_NESTED), "resume run", "checkpoint.npz"),
    "array": (append_oversized_array, "resume run", "checkpoint.npz"),
    "metrics": (
        lambda: Path("run/metrics.jsonl").write_text(DEEPLY_NESTED + "\n"),
        "report run --out new.html --episodes 0",
        "metrics.jsonl",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_oversized_input_is_rejected(case, point_demos, point_run, tmp_path, monkeypatch, capfd):
    set_up_input, command, expected_text = CASES[case]
    monkeypatch.chdir(tmp_path)
    shutil.copytree(point_demos, "data")
    shutil.copytree(point_run, "run")
    set_up_input()

    def run_with_memory_limit():
        torch.set_num_threads(1)
        data_pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = data_pages * resource.getpagesize() + MEMORY_HEADROOM_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        sys.exit(main(command.split(" ", TRAIN_COMMAND.count(" ") + 1)))

    process = multiprocessing.get_context("fork").Process(target=run_with_memory_limit)
    process.start()
    process.join(60)
    process.kill()
    stderr = capfd.readouterr().err
    assert process.exitcode == 1, stderr[-600:]
    assert "Traceback" not in stderr, stderr[-600:]
    message = stderr.splitlines()[-1]
    assert expected_text in message
    assert len(message) < 500
    assert not list(tmp_path.glob("new*"))
