"""The import options and the handling of invalid sources, which are common to all formats."""

import json
import shutil
from functools import partial

import h5py
import numpy as np
import pytest

from robot_datasets import Dataset, Key
from robot_datasets.errors import ArgumentError, SourceFormatError
from robot_rl import import_data
from tests.support.format_fixtures import import_and_read, write_d4rl_file, write_robomimic_file


def test_keys_and_size_select_and_resize_observations_and_second_import_appends(tmp_path, cli):
    source = write_robomimic_file(tmp_path / "in.hdf5", 2)
    directory = tmp_path / "data"
    assert (
        cli("data", "import", source, "--out", directory, "--keys", "front_image", "--size", 16, 12)[0] == 0
    )
    assert Dataset(directory).spec.observations == (Key("front_image", (12, 16, 3), "uint8"),)
    status, _, stderr = cli("data", "import", source, "--out", directory)
    assert status == 1
    assert "observations.front_image" in stderr
    episodes = import_and_read(source, directory, size=(16, 12), demos=False)
    assert [episode.demonstrated.any() for episode in episodes] == [True, True, False, False]


def test_misspelt_key_gets_suggestion(tmp_path):
    source = write_robomimic_file(tmp_path / "in.hdf5", 2)
    with pytest.raises(SourceFormatError, match="Did you mean 'position'"):
        import_data(source, tmp_path / "data", keys=["positon"])


def test_episodes_option_imports_first_episodes(tmp_path, cli, lerobot_dataset):
    write_d4rl_file(tmp_path / "d4rl.hdf5", [40, 25, 30], [True] * 3)
    sources = {
        "robomimic": write_robomimic_file(tmp_path / "in.hdf5"),
        "d4rl": tmp_path / "d4rl.hdf5",
        "lerobot": lerobot_dataset,
    }
    for name, source in sources.items():
        expected_episodes = import_and_read(source, tmp_path / name / "all")[:2]
        directory = tmp_path / name / "two"
        assert cli("data", "import", source, "--out", directory, "--episodes", 2)[0] == 0
        for actual, expected in zip(Dataset(directory).episodes(), expected_episodes, strict=True):
            np.testing.assert_equal(actual.observations, expected.observations)


def test_episodes_option_out_of_range(tmp_path, cli):
    source = write_robomimic_file(tmp_path / "in.hdf5")
    with pytest.raises(ArgumentError, match="--episodes"):
        import_data(source, tmp_path / "data", episodes=0)
    _, _, stderr = cli("data", "import", source, "--out", tmp_path / "data", "--episodes", 13)
    assert "only 12" in stderr


def truncate_file(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3])


def replace_in_last_demo(path, name, value=None, shape=None):
    """Replace an array with `value`, or with an unallocated array of `shape`. With neither, delete it."""
    array_path = f"data/demo_12/{name}"
    with h5py.File(path, "r+") as file:
        del file[array_path]
        if value is not None:
            file[array_path] = value
        elif shape is not None:
            file.create_dataset(array_path, shape, "f4", chunks=True)


def update_lerobot_info(root, keys, value):
    """Set the field of meta/info.json at the nested `keys`."""
    path = root / "meta/info.json"
    info = json.loads(path.read_text())
    parent = info
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    path.write_text(json.dumps(info))


replace_actions = partial(replace_in_last_demo, name="actions")
replace_positions = partial(replace_in_last_demo, name="obs/position")

# Each maps a part of the expected error message to a function that corrupts the source.
ROBOMIMIC_CORRUPTIONS = {
    "truncated": truncate_file,
    "actions declares the shape": partial(replace_actions, shape=(10**12, 2)),
    "position declares the shape": partial(replace_positions, shape=(5, 10**10)),
    "actions is a link": partial(replace_actions, value=h5py.ExternalLink("other.h5", "/a")),
    "/data/demo_12, observations/position holds NaN": partial(
        replace_positions, value=np.full((5, 2), np.nan)
    ),
    "position has 4 rows": partial(replace_positions, value=np.zeros((4, 2))),
    "no observation 'position'": replace_positions,
    "'position' is empty": partial(replace_positions, value=np.zeros((5, 0))),
    "is not a ROS 2 bag": lambda path: path.write_text("text"),
}
LEROBOT_CORRUPTIONS = {
    "file-000.mp4 is missing": lambda root: next(root.rglob("*.mp4")).unlink(),
    "file-000.mp4 holds no video": lambda root: truncate_file(next(root.rglob("*.mp4"))),
    "Parquet": lambda root: truncate_file(next(root.glob("data/*/*.parquet"))),
    "3 of its 1000000000000": partial(update_lerobot_info, keys=["total_episodes"], value=10**12),
    "top declares the shape": partial(
        update_lerobot_info, keys=["features", "observation.images.top", "shape"], value=[10**5, 10**5, 3]
    ),
    "LeRobot v2.1": partial(update_lerobot_info, keys=["codebase_version"], value="v2.1"),
}


@pytest.mark.parametrize("expected_text", [*ROBOMIMIC_CORRUPTIONS, *LEROBOT_CORRUPTIONS])
def test_invalid_source_is_reported_and_leaves_no_output(tmp_path, cli, lerobot_dataset, expected_text):
    source = tmp_path / "source"
    if expected_text in ROBOMIMIC_CORRUPTIONS:
        ROBOMIMIC_CORRUPTIONS[expected_text](write_robomimic_file(source))
    else:
        LEROBOT_CORRUPTIONS[expected_text](shutil.copytree(lerobot_dataset, source))
    status, _, stderr = cli("data", "import", source, "--out", tmp_path / "new/data")
    assert status == 1
    assert expected_text in stderr
    assert list(tmp_path.iterdir()) == [source]


def test_failed_import_adds_no_files_and_removes_abandoned_staging_directory(tmp_path):
    source = write_robomimic_file(tmp_path / "in.hdf5")
    directory = tmp_path / "data"
    import_data(source, directory)
    original_paths = sorted(directory.iterdir())
    shutil.copytree(directory, directory / ".robot_rl-staging-killed")
    replace_positions(source, value=np.zeros((4, 2)))
    with pytest.raises(SourceFormatError, match="4 rows"):
        import_data(source, directory)
    assert sorted(directory.iterdir()) == original_paths
