"""Loading of the policy that a command-line or launch argument names."""

from pathlib import Path

from robot_datasets import Spec
from robot_rl.control.onnx_policy import OnnxPolicy
from robot_rl.control.random_policy import RandomPolicy
from robot_rl.control.rollout import Policy
from robot_rl.errors import PolicyError


def load_policy(name: str | Path, spec: Spec, spec_source: str) -> Policy:
    """Load the policy `name`: "random", or an ONNX file whose spec must match `spec`.

    `spec_source` describes the origin of `spec` in error messages, for example "the task arm/lift".
    """
    if name == "random":
        return RandomPolicy(spec)
    if Path(name).suffix != ".onnx" and not Path(name).is_file():
        raise PolicyError(f"Unknown policy {str(name)!r}. Use scripted, random or FILE.onnx.")
    policy = OnnxPolicy(name)
    policy.spec.require_match(spec, f"the policy {name}", spec_source)
    return policy
