"""Polling with a timeout."""

import time

DEFAULT_TIMEOUT = 30  # s
POLL_INTERVAL = 0.003  # s


def wait_until(condition, description, timeout=DEFAULT_TIMEOUT):
    """Return the first truthy value of `condition()`. `description` states the condition, for the failure."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s waiting until {description}"
        time.sleep(POLL_INTERVAL)
    return result
