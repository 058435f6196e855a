"""The operator page's stop button, in a real browser."""

import time
from contextlib import closing

import pytest

from robot_rl.http_server import LoopbackHttpServer
from robot_rl.robot.ipc.messages import (
    EpisodeStatus,
    MessageCache,
    RecorderStatus,
    SafetyState,
    SafetyStatus,
    TeleopInput,
)
from robot_rl.robot.teleop.operator_page import OperatorPage
from tests.support.fake_transport import create_launch_config
from tests.support.robots import JOINT_ARM, create_robot


@pytest.fixture
def stop_failures():
    """The server calls one of these in place of handling each request that carries a stop."""
    return []


@pytest.fixture
def received_inputs(page, stop_failures):
    """Opens the page of an armed robot that waits for an episode. Yields the inputs that the page sends."""
    inputs = []
    cache = MessageCache()
    for status in (SafetyStatus(state=SafetyState.ARMED), EpisodeStatus(phase="waiting"), RecorderStatus()):
        cache.add_message(status, 0.0)

    def handle_input(tab_id, teleop_input):
        if "stop" in teleop_input.events and stop_failures:
            stop_failures.pop()()
        inputs.append(teleop_input)

    config = create_launch_config(create_robot(JOINT_ARM), "record_examples")
    operator_page = OperatorPage(config, handle_input, lambda: 0.0)
    operator_page.update_status(cache, TeleopInput(), is_device_connected=False)
    with closing(LoopbackHttpServer(operator_page.handle_request, 0)) as server:
        page.goto(server.url)
        page.get_by_text("Armed", exact=True).wait_for()
        yield inputs


def collect_events(page, received_inputs):
    """Wait for ten more inputs. Returns the events since the last call, and "success" for that label."""
    expected_count = len(received_inputs) + 10
    deadline = time.monotonic() + 20
    while len(received_inputs) < expected_count:
        assert time.monotonic() < deadline
        page.wait_for_timeout(20)
    inputs = [received_inputs.pop(0) for _ in range(len(received_inputs))]  # the server's threads append
    events = [event for teleop_input in inputs for event in teleop_input.events]
    if any(teleop_input.success for teleop_input in inputs):
        events.append("success")
    return events


def test_stop_button_is_clickable_at_any_viewport_size_and_scroll_position(page, received_inputs):
    for width, height in [(844, 390), (1280, 480), (320, 568)]:
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for scroll_top in range(0, 700, 20):
            assert page.evaluate(
                """(scrollTop) => {
                  scrollTo(0, scrollTop);
                  const stop = document.querySelector(".stop");
                  const box = stop.getBoundingClientRect();
                  const xs = [box.left + 6, box.x + box.width / 2, box.right - 6];
                  return xs.every((x) => stop.contains(document.elementFromPoint(x, box.y + box.height / 2)));
                }""",
                scroll_top,
            ), (width, height, scroll_top)
        page.locator(".stop").click()
        assert collect_events(page, received_inputs) == ["stop"]


def test_enter_and_space_activate_the_focused_button_and_are_shortcuts_after_a_click(page, received_inputs):
    page.keyboard.press("Tab")
    for key in ("Enter", "Space"):
        page.keyboard.press(key, delay=100)
        assert collect_events(page, received_inputs) == ["stop"]
    page.get_by_role("button", name="Snapshot").click()
    page.keyboard.press("Enter")
    page.keyboard.press("Space", delay=300)
    assert collect_events(page, received_inputs) == ["snapshot", "start", "success"]


def drop_connection():
    raise ConnectionError


def reject_request():
    raise ValueError


def exceed_timeout():
    time.sleep(1.5)
    raise ConnectionError


@pytest.mark.parametrize("fail_request", [drop_connection, reject_request, exceed_timeout])
def test_stop_is_retransmitted_until_acknowledged(page, received_inputs, stop_failures, fail_request):
    stop_failures += [fail_request, fail_request]
    page.keyboard.press("Escape")
    assert collect_events(page, received_inputs) == ["stop"]
    assert not stop_failures
    assert collect_events(page, received_inputs) == []
