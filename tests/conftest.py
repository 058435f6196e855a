"""Fixtures that all test packages share."""

import shutil

import gymnasium
import pytest

import robot_rl
import robot_rl.control.onnx_policy  # before any test imports onnxruntime, so that its telemetry is off
from robot_rl.cli.gc_tuning import raise_gc_threshold
from robot_rl.cli.main import main
from tests.support.synthetic import SMALL_SETTINGS, PointEnv, PointScriptedPolicy

raise_gc_threshold()
gymnasium.register("Point-v0", entry_point=PointEnv)


@pytest.fixture
def no_export(monkeypatch):
    """Disables the ONNX export, which takes longer than a short training run."""
    monkeypatch.setattr("robot_rl.training.api.write_policy", lambda *arguments, **keywords: None)


@pytest.fixture
def cli(capsys):
    """Runs robot-rl in this process. Returns its exit status, stdout and stderr."""

    def run_cli(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run_cli


@pytest.fixture
def page():
    """A Playwright page in headless Chromium."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs Chromium")
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        expect.set_options(timeout=20_000)
        yield browser.new_page(viewport={"width": 1200, "height": 760})


@pytest.fixture(scope="session")
def point_demos(tmp_path_factory):
    """A dataset of ten scripted episodes. Tests must not modify it."""
    return robot_rl.collect(
        PointEnv(), tmp_path_factory.mktemp("point") / "demos", policy=PointScriptedPolicy(), episodes=10
    )


@pytest.fixture(scope="session")
def point_run(point_demos, tmp_path_factory):
    """A finished `rce` run. Tests must not modify it."""
    run = tmp_path_factory.mktemp("point") / "run"
    robot_rl.train(
        "rce", run, task="gym/Point-v0", data=point_demos, steps=500, device="cpu", settings=SMALL_SETTINGS
    )
    return run
