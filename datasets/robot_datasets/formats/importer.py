"""Converts a source's episodes into dataset files, all or none.

The source is read once, into a staging directory. The action bounds and the success labels depend on all
episodes, so they are written into the staged files afterwards.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robot_datasets.atomic_io import stage_directory
from robot_datasets.dataset import read_existing_spec
from robot_datasets.episode import Controller, Ending, Episode, Mark
from robot_datasets.errors import SourceFormatError, SpecMismatchError, format_suggestion
from robot_datasets.formats.base import ImportedEpisode, ImportSource, convert_step_flags_to_marks
from robot_datasets.formats.image_codec import resize_images
from robot_datasets.formats.import_statistics import ImportStatistics, SuccessRule
from robot_datasets.formats.untrusted_input import require_size
from robot_datasets.hdf5 import schema
from robot_datasets.hdf5.writer import write_episode
from robot_datasets.lazy_array import RowSliceable
from robot_datasets.spec import Action, Key, Spec

log = logging.getLogger(__name__)
DEFAULT_RATE_HZ = 20.0


@dataclass(frozen=True)
class ImportOptions:
    """The user's choices for an import. None means that the source decides."""

    keys: Sequence[str] | None = None
    success_rule: SuccessRule | None = None
    success_frame_count: int = 5  # at the end of each episode, for the rule "last"
    rate_hz: float | None = None
    image_size: tuple[int, int] | None = None  # width and height
    as_demos: bool = True
    max_episode_count: int | None = None  # read from the start of the source


@dataclass(frozen=True)
class ImportResult:
    """What an import added, and the success rule that it applied."""

    episode_count: int
    transition_count: int
    example_count: int
    success_rule: SuccessRule


@dataclass(frozen=True)
class _StagedEpisode:
    path: Path
    trailing_rewards: list[float]  # of a last step whose next frame the source omits
    has_controllers: bool  # whether the source records who chose each action


def import_episodes(
    source: ImportSource,
    output_directory: Path,
    options: ImportOptions,
    required_spec: Spec | None,
    report_progress: Callable[[int], None],
) -> ImportResult:
    """Add `source` to the dataset in `output_directory`.

    `required_spec` is that of the user's task or robot, if any. `report_progress` receives the number of
    episodes read so far.
    """
    fixed_spec = _resolve_spec(source, output_directory, options, required_spec)
    spec = fixed_spec
    statistics = ImportStatistics()
    staged_episodes = []
    with stage_directory(output_directory) as staging_directory:
        for read_count, imported in enumerate(source.episodes, 1):
            if len(imported.actions):
                episode = _convert_episode(imported, source, options, spec)
                spec = spec or _make_provisional_spec(episode, source, options)
                staged_episodes.append(_stage_episode(staging_directory, imported, episode, spec))
                statistics.add_episode(imported, episode, spec)
            report_progress(read_count)
            if len(staged_episodes) == options.max_episode_count:
                break
        if spec is None or not staged_episodes:
            raise ValueError("it holds no steps")
        if fixed_spec is None:
            spec = replace(spec, actions=statistics.infer_actions(spec, source))
        else:
            statistics.check_action_bounds(spec)
        rule = statistics.select_success_rule(options.success_rule)
        example_count = 0
        for staged_episode in staged_episodes:
            example_count += _finalize_episode(staged_episode, spec, rule, statistics, options)
    return ImportResult(len(staged_episodes), statistics.step_count, example_count, rule)


def _resolve_spec(
    source: ImportSource, output_directory: Path, options: ImportOptions, required_spec: Spec | None
) -> Spec | None:
    """Return the spec of the existing dataset, the task or the source, if any has one. They must agree."""
    source_spec = source.spec and _apply_options(source.spec, options)
    if required_spec and options.keys:
        required_spec = required_spec.select_observations(options.keys)
    if required_spec and source_spec:
        required_spec.require_match(source_spec, "the task or robot", "the source")
    declared_spec = required_spec or source_spec
    dataset_spec = read_existing_spec(output_directory)
    if dataset_spec is None:
        return declared_spec
    if declared_spec:
        dataset_spec.require_match(declared_spec, f"the dataset {output_directory}", "the imported data")
    if options.keys and dataset_spec.select_observations(options.keys) != dataset_spec:
        raise SpecMismatchError(
            f"The dataset {output_directory} has more observations than --keys names. Choose another --out."
        )
    return dataset_spec


def _apply_options(spec: Spec, options: ImportOptions) -> Spec:
    if options.keys:
        spec = spec.select_observations(options.keys)
    if not options.image_size:
        return spec
    width, height = options.image_size
    keys = [
        replace(key, shape=(height, width, key.shape[2])) if key.is_camera else key
        for key in spec.observations
    ]
    return replace(spec, observations=tuple(keys))


def _convert_episode(
    imported: ImportedEpisode, source: ImportSource, options: ImportOptions, spec: Spec | None
) -> Episode:
    """Select and validate the observations, and fill in the arrays that the source lacks."""
    step_count = len(imported.actions)
    actions = imported.actions.reshape(step_count, -1)
    observations = _select_observations(imported, options, spec)
    rate_hz = options.rate_hz or source.rate_hz
    if spec:
        _require_matching_actions(imported.name, actions.shape[1], source, spec)
        episode_spec = Spec(_make_keys(observations, source), spec.actions, rate_hz or spec.rate_hz)
        spec.require_match(episode_spec, "the spec", f"the source's {imported.name}")
        rate_hz = spec.rate_hz
    arrays = {
        "stamps": np.arange(step_count + 1) / (rate_hz or DEFAULT_RATE_HZ),
        "marks": np.full(step_count + 1, Mark.UNKNOWN)
        if imported.success_flags is None
        else imported.success_flags,
        "commanded": actions,
        "controllers": np.full(step_count, Controller.OPERATOR),
        **imported.extra_arrays,
    }
    rewards = None if imported.rewards is None else imported.rewards[:step_count]
    return Episode(observations, actions=actions, rewards=rewards, ending=imported.ending, **arrays)


def _select_observations(
    imported: ImportedEpisode, options: ImportOptions, spec: Spec | None
) -> dict[str, Any]:
    available = imported.observations
    names = [key.name for key in spec.observations] if spec else options.keys or list(available)
    for name in names:
        if name not in available:
            raise SourceFormatError(
                f"The source has no observation {name!r} in {imported.name}. "
                f"{format_suggestion(name, available)}"
            )
    observations = {}
    for name in names:
        values = available[name]
        if 0 in values.shape or values.dtype.kind not in "biuf":
            raise SourceFormatError(
                f"The observation {name!r} is empty or not numeric. Select the others with --keys."
            )
        is_camera = _is_camera(values)
        require_size(name, (1, *values.shape[1:]), 1 if is_camera else 4, np.inf)
        if is_camera and options.image_size:
            values = resize_images(values, options.image_size)
        observations[name] = values
    return observations


def _require_matching_actions(episode_name: str, action_count: int, source: ImportSource, spec: Spec) -> None:
    """The source may use other action names, but not the spec's names in another order."""
    spec_names = [action.name for action in spec.actions]
    name_pairs = zip(source.action_names or (), spec_names, strict=False)
    is_reordered = any(name in spec_names and name != spec_name for name, spec_name in name_pairs)
    if action_count != len(spec_names) or is_reordered:
        raise SpecMismatchError(
            f"The source has the actions {source.action_names or action_count} in {episode_name}, "
            f"and the spec has {spec_names}."
        )


def _is_camera(values: RowSliceable) -> bool:
    return values.dtype == np.uint8 and len(values.shape) == 4


def _make_keys(observations: Mapping[str, RowSliceable], source: ImportSource) -> tuple[Key, ...]:
    return tuple(
        Key(
            name,
            values.shape[1:],
            "uint8" if _is_camera(values) else "float32",
            source.meanings.get(name, ""),
        )
        for name, values in observations.items()
    )


def _make_provisional_spec(episode: Episode, source: ImportSource, options: ImportOptions) -> Spec:
    """Derive a spec from the first episode. Its action bounds are placeholders."""
    rate_hz = options.rate_hz or source.rate_hz
    if not rate_hz:
        rate_hz = DEFAULT_RATE_HZ
        log.warning("The source has no control rate, so %g Hz is assumed. Set it with --rate.", rate_hz)
    names = source.action_names or [f"action_{index}" for index in range(episode.actions.shape[1])]
    actions = tuple(Action(name, -1, 1) for name in names)
    return Spec(_make_keys(episode.observations, source), actions, rate_hz)


def _stage_episode(
    directory: Path, imported: ImportedEpisode, episode: Episode, spec: Spec
) -> _StagedEpisode:
    path = schema.generate_path(directory, schema.EPISODE_KIND)
    try:
        write_episode(path, spec, episode)
    except ValueError as error:
        raise ValueError(f"in {imported.name}, {error}") from error
    trailing_rewards = []
    if imported.rewards is not None:
        trailing_rewards = imported.rewards[len(episode) :].astype(np.float32).tolist()
    return _StagedEpisode(path, trailing_rewards, has_controllers="controllers" in imported.extra_arrays)


def _finalize_episode(
    episode: _StagedEpisode,
    spec: Spec,
    rule: SuccessRule,
    statistics: ImportStatistics,
    options: ImportOptions,
) -> int:
    """Write the final spec, success labels and controllers. Returns the number of success examples."""
    with h5py.File(episode.path, "r+", locking=False) as file:
        file.attrs["spec"] = spec.to_json()
        marks = file[schema.MARKS.name][:]
        if rule != "flags":
            marks[:] = Mark.UNKNOWN
        if rule == "rewards" and schema.REWARDS.name in file:
            rewards = np.append(file[schema.REWARDS.name][:], episode.trailing_rewards)
            marks = convert_step_flags_to_marks(rewards > statistics.min_reward, len(marks))
        elif rule == "last" and file["ending"][()] != Ending.INTERRUPTED:
            marks[max(1, len(marks) - options.success_frame_count) :] = Mark.YES
        file[schema.MARKS.name][:] = marks

        # A failed episode is not a demonstration, unless the source records its controllers.
        example_count = int(np.count_nonzero(marks == Mark.YES))
        is_failure = example_count == 0 and (marks == Mark.NO).any()
        if not options.as_demos or (is_failure and not episode.has_controllers):
            file[schema.CONTROLLERS.name][:] = Controller.POLICY
    return example_count
