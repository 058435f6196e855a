"""The import order of MuJoCo's OpenGL backend."""

import subprocess
import sys


def test_triton_is_imported_before_mesa(tmp_path):
    """In the other order, torch's CUDA build segfaults. Its CPU build has no Triton, so this uses a stub."""
    (tmp_path / "triton.py").write_text("import sys; print('OpenGL' in sys.modules)")
    script = "import robot_rl.envs.mujoco_rendering, triton"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "False\n"
