"""Writers of small datasets in other tools' formats, built from the formats' documented layouts."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import robot_rl
from robot_datasets import Dataset

PUBLIC_DATA_DIRECTORY = Path(__file__).parents[3] / "shared/data"
LEROBOT_FPS = 10
LEROBOT_VIDEO_DIRECTORY = "videos/observation.images.top"

requires_public_data = pytest.mark.skipif(
    not PUBLIC_DATA_DIRECTORY.exists(), reason="requires public datasets that are not part of the repository"
)


def import_and_read(source, output_directory, **options):
    """Import `source`, and return all episodes of the resulting dataset."""
    robot_rl.import_data(source, output_directory, **options)
    return list(Dataset(output_directory).episodes())


def write_robomimic_file(path, demos=12, next_obs=True, rewards=(0, 0, 0, 1, 1), dones=(0, 0, 0, 0, 1)):
    """Write `demos` demos of 5 steps. In demo n, counted from 1, `position` at frame t is (n, t)."""
    times = np.arange(6)
    images = np.broadcast_to(10 * times[:, None, None, None], (6, 48, 64, 3)).astype(np.uint8)
    with h5py.File(path, "w") as file:
        env_args = {"env_name": "Lift", "env_kwargs": {"control_freq": 10}}
        file.create_group("data").attrs["env_args"] = json.dumps(env_args)
        for number in range(1, demos + 1):
            demo = file.create_group(f"data/demo_{number}")
            observations = {"position": np.c_[np.full(6, number), times].astype(float), "front_image": images}
            for name, values in observations.items():
                demo[f"obs/{name}"] = values[:-1]
                if next_obs:
                    demo[f"next_obs/{name}"] = values[1:]
            demo["actions"] = np.c_[times[:-1] * 0.3, -times[:-1] / 10]
            demo["rewards"] = rewards
            demo["dones"] = dones
    return path


def write_d4rl_file(path, lengths, is_terminal, *, timeouts=False, next_observations=False):
    """Write random walks with small steps and distant starts. Returns each episode's states, (T + 1, 6)."""
    rng = np.random.default_rng(0)
    trajectories = [
        np.float32(rng.normal(size=6) + rng.normal(0, 0.01, (length + 1, 6)).cumsum(0)) for length in lengths
    ]
    is_last_step = np.concatenate([np.arange(length) == length - 1 for length in lengths])
    terminals = is_last_step & np.repeat(is_terminal, lengths)
    with h5py.File(path, "w") as file:
        file["observations"] = np.concatenate([states[:-1] for states in trajectories])
        file["terminals"] = terminals
        file["actions"] = rng.uniform(-2, 2, (len(terminals), 2))
        file["rewards"] = rng.random(len(terminals))
        if timeouts:
            file["timeouts"] = is_last_step & ~terminals
        if next_observations:
            file["next_observations"] = np.concatenate([states[1:] for states in trajectories])
    return trajectories


def write_lerobot_dataset(root, lengths=(8, 30, 6), unused_frame_count=25):
    """Write a LeRobot v3 dataset whose episodes are in one AV1 video, with unused frames before the third.

    A frame's grey level is 4 times its row index. The second episode has no reward.
    """
    rows = []
    episode_records = []
    grey_levels = []
    for episode_index, length in enumerate(lengths):
        if episode_index == 2:
            grey_levels += [255] * unused_frame_count
        episode_records.append(
            {
                "episode_index": episode_index,
                "length": length,
                "data/chunk_index": 0,
                "data/file_index": 0,
                f"{LEROBOT_VIDEO_DIRECTORY}/chunk_index": 0,
                f"{LEROBOT_VIDEO_DIRECTORY}/file_index": 0,
                f"{LEROBOT_VIDEO_DIRECTORY}/from_timestamp": len(grey_levels) / LEROBOT_FPS,
            }
        )
        for frame_index in range(length):
            grey_levels.append(4 * len(rows))
            rows.append(
                {
                    "observation.state": [len(rows), episode_index],
                    "action": [frame_index, 50.0],
                    "next.reward": float(episode_index != 1 and frame_index == length - 1),
                    "timestamp": np.float32(frame_index / LEROBOT_FPS),
                    "episode_index": episode_index,
                }
            )
    video_path = root / LEROBOT_VIDEO_DIRECTORY / "chunk-000/file-000.mp4"
    # When run as root, the encoder permanently gives the calling thread real-time priority.
    with ThreadPoolExecutor(1) as executor:
        executor.submit(_write_av1_video, video_path, grey_levels).result()
    _write_table(root / "data/chunk-000/file-000.parquet", rows)
    _write_table(root / "meta/episodes/chunk-000/file-000.parquet", episode_records)

    features = {name: {"dtype": "float32", "shape": [np.size(value)]} for name, value in rows[0].items()}
    features["action"]["names"] = {"motors": ["pan", "lift"]}
    features["observation.images.top"] = {"dtype": "video", "shape": [64, 64, 3]}
    info = {
        "codebase_version": "v3.0",
        "fps": LEROBOT_FPS,
        "total_episodes": len(lengths),
        "features": features,
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def _write_table(path, rows):
    path.parent.mkdir(parents=True)
    parquet.write_table(pa.Table.from_pylist(rows), path)


def _write_av1_video(path, grey_levels):
    path.parent.mkdir(parents=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libsvtav1", LEROBOT_FPS, {"g": "4", "crf": "5"}, width=64, height=64)
        for grey_level in grey_levels:
            image = np.full((64, 64, 3), grey_level, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
