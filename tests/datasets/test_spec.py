"""Spec validation, comparison and serialisation."""

from dataclasses import replace

import numpy as np
import pytest

from robot_datasets import Action, Key, Spec
from robot_datasets.errors import SpecError, SpecMismatchError
from robot_datasets.spec import UNCROPPED, Crop

POSITION = Key("position", (3,), components=("x", "y", "z"))
GRIPPER = Key("gripper", (), meaning="metres")
CAMERA = Key("camera", (4, 6, 3), "uint8", crop=Crop(1, 2, 30, 20))
X_ACTION = Action("x", -0.02, 0.05)
Y_ACTION = Action("y", -1, 1)
SPEC = Spec((POSITION, GRIPPER, CAMERA), (X_ACTION, Y_ACTION), 20.0)


def replace_key(original, **changes):
    keys = [replace(key, **changes) if key == original else key for key in SPEC.observations]
    return replace(SPEC, observations=keys)


@pytest.mark.parametrize(
    "spec",
    [
        SPEC,
        replace_key(CAMERA, crop=UNCROPPED),
        replace_key(CAMERA, crop=None),
        Spec(
            [Key("a", [np.int64(2)], components=["b", "c"])], [Action("x", np.float32(-0.1), 1)], np.int32(10)
        ),
    ],
)
def test_spec_round_trips_through_json(spec):
    assert Spec.from_json(spec.to_json()) == spec


@pytest.mark.parametrize(
    ("other", "field"),
    [
        (replace(SPEC, rate_hz=30.0), "rate_hz"),
        (replace(SPEC, observations=(GRIPPER, POSITION, CAMERA)), "observations"),
        (replace(SPEC, observations=(POSITION,)), "observations"),
        (replace_key(POSITION, shape=(4,)), "observations.position"),
        (replace_key(POSITION, components=("y", "x", "z")), "observations.position.components"),
        (replace_key(GRIPPER, meaning="radians"), "observations.gripper.meaning"),
        (replace_key(CAMERA, crop=Crop(0, 2, 30, 20)), "observations.camera.crop"),
        (replace_key(CAMERA, crop=UNCROPPED), "observations.camera.crop"),
        (replace(SPEC, actions=(Y_ACTION, X_ACTION)), "actions"),
        (replace(SPEC, actions=(Action("x", -0.02, 0.04), Y_ACTION)), "actions.x"),
    ],
)
def test_mismatch_names_field_and_owners(other, field):
    with pytest.raises(SpecMismatchError, match=f"in {field}: the policy has .* the robot has"):
        SPEC.require_match(other, "the policy", "the robot")


def test_unknown_details_match_any_value():
    keys = [Key(key.name, key.shape, key.dtype) for key in SPEC.observations]
    bare_spec = replace(SPEC, observations=keys)
    assert bare_spec.require_match(SPEC, "a", "b") is None
    assert SPEC.require_match(bare_spec, "a", "b") is None
    assert (bare_spec.format_version, SPEC.format_version) == (1, 4)


@pytest.mark.parametrize(
    "construct",
    [
        lambda: Key("a/b", (1,)),
        lambda: Key("camera", (8, 8), "uint8"),
        lambda: Action("x", 1, 1),
        lambda: Action("x", 0, np.inf),
        lambda: Spec((GRIPPER, GRIPPER), (X_ACTION,), 20),
        lambda: Spec((GRIPPER,), (X_ACTION,), 0),
    ],
)
def test_invalid_spec_is_rejected(construct):
    with pytest.raises(SpecError):
        construct()


@pytest.mark.parametrize("position", [{}, {"position": [0, 0]}, {"position": [0, np.nan, 0]}])
def test_invalid_observation_error_names_key(position):
    with pytest.raises(SpecError, match="'position'"):
        SPEC.select_observations(["position", "gripper"]).validate_observation({"gripper": 0.0, **position})


def test_keys_outside_spec_are_ignored_even_if_nan():
    observation = {"unused": np.nan, "gripper": 1, "position": [1, 2, 3]}
    assert list(SPEC.select_observations(["position", "gripper"]).validate_observation(observation)) == [
        "position",
        "gripper",
    ]
