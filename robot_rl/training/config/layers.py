"""The facts that rules depend on, and the layers of settings that they produce."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

REFERENCE_RATE_HZ = 20.0


@dataclass(frozen=True)
class RunFacts:
    """What is known about a run's environment, datasets and start run. The defaults mean "not known"."""

    max_episode_steps: int | None = None
    transition_count: int = 0
    has_cameras: bool = False  # among the policy's inputs
    has_demos: bool = False
    demo_count: int = 0  # episodes
    quaternions: Sequence[int] = ()  # first columns in the state
    rate_hz: float = REFERENCE_RATE_HZ
    success_confirmation_steps: int | None = None  # None unless the demos end soon after success
    inherited_settings: Mapping[str, Any] = field(default_factory=dict)  # from the run named by `start`
    required_keys: Mapping[str, Any] = field(default_factory=dict)  # observation keys that the data imposes


@dataclass(frozen=True)
class ConfigLayer:
    """Values by dotted key, and the label of their origin."""

    origin: str
    values: Mapping[str, Any]


def make_rule(name: str, values: Mapping[str, Any]) -> ConfigLayer:
    return ConfigLayer(f"rule: {name}", values)


def sets_section(settings: Mapping[str, Any], section: str) -> bool:
    """Whether any of the dotted keys of `settings` is in `section`."""
    return any(key.startswith(section) for key in settings)


def disables_cloning(settings: Mapping[str, Any]) -> bool:
    return settings.get("mix.demo_share") == 0 or settings.get("update.cloning") == 0
