"""The commands that the policy node sends to the recorder."""

from typing import Literal

from robot_datasets import Controller, Ending, Mark
from robot_rl.config_loading import StrictModel


class FrameCommand(StrictModel):
    """A command that is followed by an observation."""

    stamp: float = 0.0  # s


class BeginEpisode(FrameCommand):
    """Start an episode at this frame."""

    kind: Literal["begin"] = "begin"


class BeginSegment(FrameCommand):
    """Continue the episode in a new file, because no transition may span a gap in the observations."""

    kind: Literal["segment"] = "segment"
    end_reason: Ending | None = None


class AppendStep(FrameCommand):
    """Append the transition that led to this frame."""

    kind: Literal["step"] = "step"
    label: Mark = Mark.UNKNOWN
    action: tuple[float, ...]  # as applied
    commanded: tuple[float, ...]
    controller: Controller
    reward: float | None = None
    end_reason: Ending | None = None


class SaveSnapshot(FrameCommand):
    """Store this frame as a success example."""

    kind: Literal["snapshot"] = "snapshot"


class EndEpisode(StrictModel):
    """Close the current episode."""

    kind: Literal["end"] = "end"


class DeleteEpisode(StrictModel):
    """Close the current episode and delete it permanently."""

    kind: Literal["delete"] = "delete"


class DiscardEpisode(StrictModel):
    """Remove the last episode. UndoEdit restores it."""

    kind: Literal["discard"] = "discard"


class UndoEdit(StrictModel):
    """Revert the last label, snapshot or discard."""

    kind: Literal["undo"] = "undo"


class CommitEpisodes(StrictModel):
    """Make all recorded files final, so that they may be uploaded to a workstation."""

    kind: Literal["commit"] = "commit"


RecorderCommand = (
    BeginEpisode
    | BeginSegment
    | AppendStep
    | SaveSnapshot
    | EndEpisode
    | DeleteEpisode
    | DiscardEpisode
    | UndoEdit
    | CommitEpisodes
)
