"""Resolution of a run's config from named layers, with the origin of each value.

The layers, from lowest to highest priority:

1. the schema's defaults;
2. the preset;
3. the rules for the task and the data (rules.py);
4. the settings inherited from the run named by `start`;
5. the user's overrides;
6. two corrections: the observation keys that the data imposes, and fewer random steps in a short run.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from robot_rl.config_loading import apply_overrides
from robot_rl.training.config import presets
from robot_rl.training.config.layers import REFERENCE_RATE_HZ, ConfigLayer, RunFacts, make_rule
from robot_rl.training.config.rules import select_rules
from robot_rl.training.config.schema import TrainConfig

SCHEMA_ORIGIN = "schema default"
INHERITED_ORIGIN = "inherited from --start"
USER_ORIGIN = "user"
COMMENT_COLUMN = 40


@dataclass(frozen=True)
class ResolvedConfig:
    """A config, and for each dotted key the label of the layer that set its value."""

    config: TrainConfig
    origins: Mapping[str, str]

    def to_yaml(self) -> str:
        """Return the content of config.yaml, with each value's origin in a trailing comment."""
        lines = _format_section(self.config.model_dump(mode="json"), self.origins, path=())
        return "\n".join(lines) + "\n"


def resolve_config(preset_name: str, overrides: Mapping[str, Any], facts: RunFacts) -> ResolvedConfig:
    """Apply all layers and validate the result. `overrides` has dotted keys, such as "update.discount"."""
    preset = presets.get_preset(preset_name)
    explicit_layers = [
        ConfigLayer(INHERITED_ORIGIN, facts.inherited_settings),
        ConfigLayer(USER_ORIGIN, overrides),
        make_rule("observations in the datasets", facts.required_keys),
    ]
    explicit = _merge_layers(explicit_layers)
    rules = select_rules(preset, explicit, facts)
    # Explicit keys are applied last, so that an explicit section replaces what the rules set inside it.
    changes = {key: value for key, value in _merge_layers(rules).items() if key not in explicit}
    changes |= explicit
    config = apply_overrides(preset, changes, f"train {preset_name}")

    layers = [*rules, *explicit_layers]
    if config.steps <= config.random_steps:
        config = limit_random_steps(config)
        changes["random_steps"] = config.random_steps
        layers.append(make_rule("short run", {"random_steps": config.random_steps}))
    return ResolvedConfig(config, _trace_origins(config, preset, changes, layers))


def build_config(
    preset_name: str,
    overrides: Mapping[str, Any],
    max_episode_steps: int | None = None,
    transition_count: int = 0,
    has_cameras: bool = False,
    has_demos: bool = False,
    rate_hz: float = REFERENCE_RATE_HZ,
) -> TrainConfig:
    """Return the config of a hypothetical run with the stated facts, without opening a task or a dataset.

    With no facts, this validates `overrides` before any slow work begins.
    """
    facts = RunFacts(max_episode_steps, transition_count, has_cameras, has_demos, rate_hz=rate_hz)
    return resolve_config(preset_name, overrides, facts).config


def limit_random_steps(config: TrainConfig) -> TrainConfig:
    """If the run would end before its first gradient step, make only half of its steps random."""
    if config.steps > config.random_steps:
        return config
    return config.model_copy(update={"random_steps": config.steps // 2})


def _merge_layers(layers: Sequence[ConfigLayer]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for layer in layers:
        values.update(layer.values)
    return values


def _trace_origins(
    config: TrainConfig, preset: TrainConfig, changes: Mapping[str, Any], layers: Sequence[ConfigLayer]
) -> dict[str, str]:
    """Replay `changes` in order, and return the origin of each leaf of `config`."""
    preset_keys = _list_leaf_keys(preset.model_dump(exclude_defaults=True))
    # A `kind` always equals the default of its own class, but it is the preset that selects the class.
    origins = dict.fromkeys([*preset_keys, "objective.kind", "imagination.kind"], f"preset {preset.preset}")
    change_origins = {key: layer.origin for layer in layers for key in layer.values}
    for key, value in changes.items():
        # A section is replaced as a unit: fields that it omits return to the schema's defaults.
        origins = {leaf: origin for leaf, origin in origins.items() if not leaf.startswith(f"{key}.")}
        origins |= dict.fromkeys(_list_leaf_keys({key: value}), change_origins[key])
    return {key: origins.get(key, SCHEMA_ORIGIN) for key in _list_leaf_keys(config.model_dump())}


def _list_leaf_keys(section: Mapping[str, Any]) -> list[str]:
    """Return the dotted keys of all values that are not sections."""
    keys = []
    for name, value in section.items():
        if isinstance(value, Mapping):
            keys += [f"{name}.{key}" for key in _list_leaf_keys(value)]
        else:
            keys.append(name)
    return keys


def _format_section(
    section: Mapping[str, Any], origins: Mapping[str, str], path: tuple[str, ...]
) -> Iterator[str]:
    indent = "  " * len(path)
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _format_section(value, origins, (*path, name))
        else:
            assignment = f"{indent}{name}: {_format_value(value)}"
            yield f"{assignment:<{COMMENT_COLUMN}}  # {origins['.'.join((*path, name))]}"


def _format_value(value: Any) -> str:
    """Return `value` in YAML flow style. It is dumped in a list, as a bare scalar gets an end marker."""
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=sys.maxsize)
    return text.strip().removeprefix("[").removesuffix("]")
