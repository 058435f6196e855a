"""Teach a robot a task from examples of success. docs/reference/python.md describes this API.

Names are imported on first use, so that a robot without torch can import the package.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robot_rl.control.onnx_policy import OnnxPolicy as OnnxPolicy
    from robot_rl.envs.factory import open_task as open_task
    from robot_rl.learning.torch_dataset import TorchDataset as TorchDataset
    from robot_rl.reports.dataset_viewer import view_data as view_data
    from robot_rl.tabular.dyna_q import dyna_q as dyna_q
    from robot_rl.tabular.successor_representation import SuccessorRepresentation as SuccessorRepresentation
    from robot_rl.training.api import resume as resume
    from robot_rl.training.api import train as train
    from robot_rl.training.export.onnx_export import export as export
    from robot_rl.training.export.retargeting import retarget as retarget
    from robot_rl.workflows.collect import collect as collect
    from robot_rl.workflows.demo import demo as demo
    from robot_rl.workflows.evaluate import evaluate as evaluate
    from robot_rl.workflows.export_dataset import export_data as export_data
    from robot_rl.workflows.import_dataset import import_data as import_data
    from robot_rl.workflows.report import report as report
    from robot_rl.workflows.sweep.runner import sweep as sweep

# The module that defines each public name.
_LAZY_EXPORTS = {
    "OnnxPolicy": "control.onnx_policy",
    "open_task": "envs.factory",
    "dyna_q": "tabular.dyna_q",
    "SuccessorRepresentation": "tabular.successor_representation",
    "export": "training.export.onnx_export",
    "retarget": "training.export.retargeting",
    "resume": "training.api",
    "train": "training.api",
    "collect": "workflows.collect",
    "demo": "workflows.demo",
    "evaluate": "workflows.evaluate",
    "import_data": "workflows.import_dataset",
    "export_data": "workflows.export_dataset",
    "view_data": "reports.dataset_viewer",
    "report": "workflows.report",
    "sweep": "workflows.sweep.runner",
    "TorchDataset": "learning.torch_dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'robot_rl' has no attribute {name!r}")
    return getattr(import_module(f"robot_rl.{_LAZY_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return list(_LAZY_EXPORTS)
