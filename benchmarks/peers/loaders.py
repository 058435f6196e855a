"""Prints the samples per second of robomimic's or LeRobot's loader. Arguments: FORMAT PATH KEY..."""

import os
import sys
from tempfile import TemporaryDirectory

from benchmarks.peers.timing import measure_sample_rate


def open_robomimic_dataset(path: str, keys: list[str]) -> object:
    from robomimic.utils import dataset, obs_utils

    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": keys}})
    return dataset.SequenceDataset(path, keys, ["actions", "rewards", "dones"], hdf5_cache_mode=None)


def open_lerobot_dataset(path: str, keys: list[str]) -> object:
    """LeRobot reads only the first frame of a transition. robomimic and robot_rl read both."""
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset("local/benchmark", root=path)


def main() -> None:
    format_name, path, *keys = sys.argv[1:]
    open_dataset = {"robomimic": open_robomimic_dataset, "lerobot": open_lerobot_dataset}[format_name]
    with TemporaryDirectory() as cache_directory:
        os.environ["HF_HOME"] = cache_directory
        print(measure_sample_rate(open_dataset(path, keys)))


if __name__ == "__main__":
    main()
