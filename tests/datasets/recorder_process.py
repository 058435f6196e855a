"""The process that test_crash_safety.py kills: `python -m tests.datasets.recorder_process DIRECTORY PERIOD`.

It records three short episodes and starts a fourth, printing a line after each of its steps. PERIOD is the
time between steps, in seconds. With 0, every step is committed.
"""

import sys
import time

from robot_datasets import Recorder
from robot_datasets.hdf5 import writer
from tests.support.synthetic import CAMERA_SPEC, make_random_steps, record_random_episodes


def make_fourth_episode_steps():
    return make_random_steps(3, 1000, CAMERA_SPEC)


def main(directory, period):
    if period == 0:
        writer.COMMIT_SECONDS = 0
    record_random_episodes(directory, range(3), CAMERA_SPEC, step_count=10)
    first_frame, steps = make_fourth_episode_steps()
    with Recorder(directory, CAMERA_SPEC).episode(first_frame, rewards=True) as episode_writer:
        for step in steps:
            episode_writer.append(step)
            print(flush=True)
            time.sleep(period)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
