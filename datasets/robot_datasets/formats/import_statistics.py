"""Infers the action bounds and the success rule of an import, which depend on all of its episodes."""

import logging
from typing import Literal

import numpy as np

from robot_datasets.episode import Episode
from robot_datasets.errors import ArgumentError, SpecError
from robot_datasets.formats.base import ImportedEpisode, ImportSource
from robot_datasets.spec import Action, Spec

log = logging.getLogger(__name__)
SuccessRule = Literal["flags", "rewards", "last", "none"]
BOUND_TOLERANCE = 0.05  # as a fraction of an action's range
MAX_OUT_OF_BOUNDS_FRACTION = 0.1  # of all steps
CONSTANT_ACTION_MARGIN = 1e-3  # relative to the action's value; a spec requires low < high


class ImportStatistics:
    """Running statistics of the imported actions, rewards and success flags."""

    def __init__(self) -> None:
        self.step_count = 0
        self._reward_levels = np.empty(0, np.float32)  # the lowest three distinct rewards
        self._has_success_flags = False
        self._action_min = np.array(np.inf)
        self._action_max = np.array(-np.inf)
        self._out_of_bounds_counts = np.array(0)  # of steps, per action

    @property
    def min_reward(self) -> float:
        return self._reward_levels[0]

    def add_episode(self, imported: ImportedEpisode, episode: Episode, spec: Spec) -> None:
        self.step_count += len(episode)
        if imported.rewards is not None:
            self._reward_levels = np.union1d(self._reward_levels, imported.rewards.astype(np.float32))[:3]
        if imported.success_flags is not None or "marks" in imported.extra_arrays:
            self._has_success_flags = True
        actions = episode.actions.astype(np.float32)
        self._action_min = np.minimum(self._action_min, actions.min(axis=0))
        self._action_max = np.maximum(self._action_max, actions.max(axis=0))
        margin = BOUND_TOLERANCE * (spec.high - spec.low)
        is_out_of_bounds = (actions < spec.low - margin) | (actions > spec.high + margin)
        self._out_of_bounds_counts = self._out_of_bounds_counts + is_out_of_bounds.sum(axis=0)

    def infer_actions(self, spec: Spec, source: ImportSource) -> tuple[Action, ...]:
        """Return `spec`'s actions with the source's declared bounds, if any, widened to cover the data."""
        declared_low, declared_high = map(np.asarray, source.action_bounds or (np.inf, -np.inf))
        is_low_valid = np.isfinite(declared_low) & (declared_low.astype(np.float32) <= self._action_min)
        is_high_valid = np.isfinite(declared_high) & (declared_high.astype(np.float32) >= self._action_max)
        low = np.where(is_low_valid, declared_low, self._action_min)
        high = np.where(is_high_valid, declared_high, self._action_max)
        margin = (low == high) * CONSTANT_ACTION_MARGIN * np.maximum(1, abs(low))
        names = [action.name for action in spec.actions]
        return tuple(map(Action, names, low - margin, high + margin))

    def check_action_bounds(self, spec: Spec) -> None:
        """Warn about actions outside `spec`'s bounds, and raise SpecError if there are too many."""
        if not self._out_of_bounds_counts.any():
            return
        index = int(self._out_of_bounds_counts.argmax())
        action = spec.actions[index]
        out_of_bounds_count = self._out_of_bounds_counts[index]
        description = (
            f"In {out_of_bounds_count} of {self.step_count} steps the action {action.name!r} is beyond the "
            f"spec's {action.low:g} to {action.high:g}. "
            f"It spans {self._action_min[index]:.3g} to {self._action_max[index]:.3g}."
        )
        if out_of_bounds_count / self.step_count > MAX_OUT_OF_BOUNDS_FRACTION:
            raise SpecError(f"Nothing was imported. {description} Check its unit, or widen the bounds.")
        log.warning("%s Training clips those actions to the bounds.", description)

    def select_success_rule(self, requested_rule: SuccessRule | None) -> SuccessRule:
        """Validate `requested_rule`, or choose the most reliable rule that the source supports."""
        has_binary_rewards = len(self._reward_levels) == 2
        if requested_rule == "flags" and not self._has_success_flags:
            raise ArgumentError("The source has no success flags. Use --success rewards, last or none.")
        if requested_rule == "rewards" and not has_binary_rewards:
            raise ArgumentError(
                "--success rewards requires exactly two distinct reward values. Use --success last or none."
            )
        if requested_rule:
            return requested_rule
        if self._has_success_flags:
            return "flags"
        return "rewards" if has_binary_rewards else "last"
