"""Disk and GPU budget for a run's images, checked before any is loaded or the robot moves."""

import logging
import math
import shutil
from pathlib import Path

import torch
from rich.filesize import decimal

from robot_datasets.atomic_io import RESERVE_BYTES, find_existing_ancestor
from robot_datasets.errors import OutputPathError
from robot_rl.learning.vision.encoder_trainer import EncoderTrainer
from robot_rl.training.learner import Learner

logger = logging.getLogger(__name__)
MAX_GPU_MEMORY_FRACTION = 0.7  # of the free memory, for images


def plan_image_storage(
    learner: Learner,
    run_directory: Path,
    dataset_frames: int,
    online_steps: int,
    max_episode_steps: int | None,
) -> None:
    """Check that the images still to be added fit on the disk, and cache images on the GPU if they fit."""
    vision = learner.vision
    if vision is None:
        return
    episode_count = math.ceil(online_steps / max_episode_steps) if max_episode_steps else 0
    _require_disk_space(vision, run_directory, dataset_frames + online_steps + episode_count)
    if learner.uses_cuda_graph:
        _cache_images_on_gpu(learner, vision)


def _require_disk_space(vision: EncoderTrainer, run_directory: Path, frame_count: int) -> None:
    frame_bytes = sum(image_file.row_bytes for image_file in vision.replay.disk_arrays)
    total_bytes = frame_count * frame_bytes
    estimate = (
        f"{frame_count:,} frames of {decimal(frame_bytes)} will take {decimal(total_bytes)} "
        f"in {run_directory}"
    )
    free_bytes = shutil.disk_usage(find_existing_ancestor(run_directory)).free
    if total_bytes + RESERVE_BYTES > free_bytes:
        raise OutputPathError(
            f"{estimate}, but its disk has {decimal(free_bytes)} free. Choose fewer --steps or another disk, "
            "or record with a smaller `size` for each camera. 64 to 128 px is enough for training."
        )
    if frame_count:
        logger.info("%s.", estimate)


def _cache_images_on_gpu(learner: Learner, vision: EncoderTrainer) -> None:
    """A CUDA graph cannot read from the disk, so it is disabled if the images do not fit on the GPU."""
    capacity = len(learner.replay.state)
    required_bytes = capacity * sum(image_file.row_bytes for image_file in vision.input_arrays)
    free_bytes, _ = torch.cuda.mem_get_info(learner.device)
    if required_bytes < MAX_GPU_MEMORY_FRACTION * free_bytes:
        for image_file in vision.input_arrays:
            image_file.cache_on_device(int(learner.replay.size), capacity, learner.device)
    else:
        learner.uses_cuda_graph = False
        logger.info("The images do not fit into GPU memory, so they are read from the disk, which is slower.")
