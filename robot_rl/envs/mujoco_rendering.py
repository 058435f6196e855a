"""Selects a headless OpenGL backend, then imports MuJoCo. Other modules must import `mujoco` from here."""

import ctypes.util
import os
import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from robot_rl.errors import TaskError


def _find_gl_backend() -> str:
    """Return a value for MUJOCO_GL. With "disable", everything except rendering works."""
    for library in ("OSMesa", "EGL"):
        if ctypes.util.find_library(library):
            return library.lower()
    return "disable"


# MuJoCo reads this variable on import.
if sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
    os.environ["MUJOCO_GL"] = _find_gl_backend()

# Mesa loads its LLVM into the global symbol namespace. Triton, which torch's CUDA build imports when it
# exports a policy, bundles another LLVM and crashes the process if it is loaded second.
if "mujoco" not in sys.modules and find_spec("triton"):
    import_module("triton")

import mujoco  # noqa: E402

__all__ = ["OffscreenRenderer", "mujoco", "require_graphics"]


def require_graphics(feature: str) -> None:
    """Raise TaskError, with `feature` as the subject of its message, if OpenGL is unavailable."""
    if os.environ.get("MUJOCO_GL") == "disable":
        raise TaskError(f"{feature} requires OpenGL. Install it with `apt install libosmesa6 libgl1`.")


class OffscreenRenderer:
    """Renders upright RGB images from a model's cameras. OpenGL is initialised at the first image."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, default_camera: str) -> None:
        self._model = model
        self._data = data
        self._default_camera = default_camera
        self._renderers: dict[tuple[int, int], mujoco.Renderer] = {}
        self.options = mujoco.MjvOption()
        model.vis.quality.offsamples = 0

    def render(self, shape: tuple[int, int], camera: str | None = None) -> np.ndarray:
        """Return a uint8 image of shape (height, width, 3), where `shape` is (height, width)."""
        if shape not in self._renderers:
            self._renderers[shape] = self._create_renderer(*shape)
        renderer = self._renderers[shape]
        renderer.update_scene(self._data, camera or self._default_camera, self.options)
        return renderer.render()

    def close(self) -> None:
        while self._renderers:
            _, renderer = self._renderers.popitem()
            renderer.close()

    def _create_renderer(self, height: int, width: int) -> mujoco.Renderer:
        require_graphics("Rendering")
        framebuffer = self._model.vis.global_
        framebuffer.offheight = max(framebuffer.offheight, height)
        framebuffer.offwidth = max(framebuffer.offwidth, width)
        renderer = mujoco.Renderer(self._model, height, width)
        # In software rendering, shadows and reflections take longer than the rest of the image.
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        return renderer
