"""A dataset's transitions as a torch Dataset, for custom training loops."""

from typing import Any

from torch.utils.data import Dataset

from robot_datasets.transition_dataset import TransitionDataset


class TorchDataset(TransitionDataset, Dataset[dict[str, Any]]):
    """A map-style dataset that is safe with any number of DataLoader workers, forked or spawned."""
