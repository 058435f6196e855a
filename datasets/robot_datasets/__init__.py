"""Episodes and success examples in HDF5. The format is described in datasets/README.md."""

from robot_datasets.dataset import Dataset, DatasetInfo
from robot_datasets.episode import Controller, Ending, Episode, Frame, Mark, Observation, Step
from robot_datasets.errors import UserError
from robot_datasets.recorder import Recorder
from robot_datasets.spec import Action, Key, Spec

__all__ = [
    "Action",
    "Controller",
    "Dataset",
    "DatasetInfo",
    "Ending",
    "Episode",
    "Frame",
    "Key",
    "Mark",
    "Observation",
    "Recorder",
    "Spec",
    "Step",
    "UserError",
]
