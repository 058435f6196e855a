"""Virtual environments for the peer libraries, whose pinned dependencies conflict with ours."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).parents[2]


def ensure_environment(name: str, *pip_argument_lists: str) -> Path:
    """Create .peers/`name` if needed, with one `pip install` per argument list. Return its interpreter."""
    directory = REPOSITORY_ROOT / ".peers" / name
    python = directory / "bin/python"
    completion_marker = directory / ".installed"
    if not completion_marker.exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        for arguments in pip_argument_lists:
            command = [str(python), "-m", "pip", "install", "--quiet", *arguments.split()]
            subprocess.run(command, check=True, stdout=2)  # to stderr, as stdout holds the results
        completion_marker.touch()
    return python


def run_peer_program(python: Path, module_name: str, *arguments: object) -> Any:
    """Run a module of this package with the interpreter `python`, and parse its last line as JSON."""
    command = [str(python), "-m", f"benchmarks.peers.{module_name}", *map(str, arguments)]
    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    return json.loads(output.splitlines()[-1])
