"""The package as users install it, run outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.support.network_namespace import isolate_network
from robot_rl import train

ROOT = Path(__file__).parents[2]


def run_process(*command, cwd):
    result = subprocess.run([str(argument) for argument in command], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree, so that builds write nothing to the checkout."""
    repository = tmp_path_factory.mktemp("source")
    for name in run_process(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    run_process("git", "init", cwd=repository)
    run_process("git", "add", ".", cwd=repository)
    run_process(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "-m",
        "test",
        cwd=repository,
    )
    return repository


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_process(sys.executable, "-m", "build", "--outdir", directory, source, cwd=directory)
    return next(directory.glob("*.whl"))


def create_venv(directory, *requirements):
    run_process(sys.executable, "-m", "venv", "venv", cwd=directory)
    run_process(directory / "venv/bin/pip", "install", "--no-compile", *requirements, cwd=directory)
    return directory / "venv/bin"


def check_ros_package(prefix):
    """Check the files that the ament index and `ros2 launch` need. Return a command that plans a launch."""
    share = prefix / "share/robot_rl"
    assert (prefix / "share/ament_index/resource_index/packages/robot_rl").exists()
    assert (share / "package.xml").exists()
    assert {path.name for path in (share / "launch").glob("*.py")} == {
        path.name for path in ROOT.glob("launch/*.py")
    }
    arguments = json.dumps({"robot": str(share / "robots/ur5e.yaml"), "policy": "random"})
    return prefix / "lib/robot_rl/node", "plan", "deploy", arguments


def test_editable_install_is_ros_package(tmp_path):
    assert "safety" in run_process(*check_ros_package(Path(sys.prefix)), cwd=tmp_path)


@pytest.mark.parametrize("options", [[], ["--symlink-install"]], ids=["copy", "symlink"])
def test_colcon_builds_ros_package(source, tmp_path, options):
    shutil.copytree(source, tmp_path / "src/robot_rl")
    run_process(sys.executable, "-m", "colcon", "build", *options, cwd=tmp_path)
    prefix = tmp_path / "install/robot_rl"
    plan_command = check_ros_package(prefix)
    source_command = "bash", "-c", 'source install/setup.bash && exec "$@"', "-"
    assert "safety" in run_process(*source_command, *plan_command, cwd=tmp_path)
    assert str(prefix) in run_process(*source_command, "printenv", "AMENT_PREFIX_PATH", cwd=tmp_path)
    script = (
        "import robot_datasets as d, robot_rl.robot as r;"
        " print(d.__file__, r.__path__[0] + '/teleop/page/page.js')"
    )
    template_script = "import robot_rl.reports as r; print(r.__path__[0] + '/templates/report.html')"
    for path in run_process(
        *source_command, sys.executable, "-c", f"{script}; {template_script}", cwd=tmp_path
    ).split():
        assert Path(path).exists()
        assert Path(path).is_relative_to(tmp_path)


@pytest.mark.slow
def test_base_install_evaluates_policy_without_torch(wheel, tmp_path):
    policy = train("sac", tmp_path / "run", task="gym/Pendulum-v1", steps=1010)
    bin_directory = create_venv(tmp_path, wheel)
    installed = run_process(bin_directory / "pip", "freeze", cwd=tmp_path)
    assert "torch" not in installed
    assert "numpy==2." in installed
    assert "safety" in run_process(*check_ros_package(bin_directory.parent), cwd=tmp_path)
    task = ("--task", "gym/Pendulum-v1")
    result = run_process(
        bin_directory / "robot-rl", "eval", policy, *task, "--episodes", 2, "--json", cwd=tmp_path
    )
    assert json.loads(result)["mean_return"] < 0
    failure = subprocess.run(
        [bin_directory / "robot-rl", "train", "sac", *task, "--out", "new"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert failure.stderr == "error: This needs torch, from the extra 'training': pip install '.[training]'\n"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["wheel", "git"])
def test_installed_package_runs_demo(method, source, wheel, tmp_path):
    # The pip that comes with Python 3.11 rejects a git URL with no host in a named requirement.
    url = wheel.as_uri() if method == "wheel" else f"git+file://localhost{source}"
    bin_directory = create_venv(tmp_path, "-c", ROOT / "constraints.txt", f"robot_rl[training,arm] @ {url}")
    assert "Solved" in run_process(bin_directory / "robot-rl", "demo", "--steps", 1000, cwd=tmp_path)
    assert (tmp_path / "runs/demo/video.mp4").stat().st_size > 10_000


@pytest.mark.slow
def test_training_install_passes_tests_on_numpy_2(wheel, tmp_path):
    """The development environment cannot cover this, because robosuite pins it to numpy 1."""
    pins = re.sub(r"(?m)^numpy==.*$", "", (ROOT / "constraints.txt").read_text())
    (tmp_path / "pins.txt").write_text(pins)
    requirements = [f"{wheel}[training,arm,formats]", "numpy>=2", "pytest", "minari[hdf5]", "playwright"]
    bin_directory = create_venv(tmp_path, "-c", "pins.txt", *requirements)
    packages = "datasets importers learning robot stored training"
    test_paths = [f"tests/{package}" for package in packages.split()]
    assert " passed" in run_process(bin_directory / "pytest", "-p", "no:cacheprovider", *test_paths, cwd=ROOT)


@pytest.mark.slow
@pytest.mark.alone
def test_fault_tests_pass_on_jazzy(wheel, tmp_path):
    ros_packages = re.findall(r'"ros-([a-z-]+);', (ROOT / "pyproject.toml").read_text())
    bin_directory = create_venv(
        tmp_path, f"{wheel}[arm]", "onnx", "pytest", *(f"ros-jazzy-{name}" for name in ros_packages)
    )
    # The wheels' start-up hook is skipped if these variables, which the Kilted wheels set, are present.
    env_command = "env", "-u", "LD_LIBRARY_PATH", "-u", "_ROS_WHEELS_BOOTSTRAP_COMPLETE"
    test_paths = "tests/ros/test_hardware_faults.py", "tests/ros/test_node_failures.py"
    report = run_process(
        *env_command, bin_directory / "pytest", "-p", "no:cacheprovider", *test_paths, cwd=ROOT
    )
    assert " passed" in report
    assert "skipped" not in report


def test_onnxruntime_telemetry_is_disabled(tmp_path):
    """Telemetry would write a machine id and a report queue to the home directory."""
    program = f"import robot_rl; robot_rl.OnnxPolicy({str(ROOT / 'tests/stored/v1/run/policy.onnx')!r})"
    with isolate_network():
        subprocess.run([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []
