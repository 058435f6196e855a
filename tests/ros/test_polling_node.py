"""Shutdown and failure of the executor thread. Each script needs a process of its own."""

import subprocess
import sys

# In each iteration, the executor thread is preempted at a different line of its wait set's setup.
CLOSE_WHILE_PREEMPTED = """
import threading, time
from ros_nodes.transport.polling_node import PollingNode

def count_lines(frame, event, argument):
    global lines_left
    if frame.f_code.co_name == "_wait_for_ready_callbacks":
        if (lines_left := lines_left - 1) == 0:
            preempted.set()
            time.sleep(0.01)
        return count_lines

threading.settrace(count_lines)
for line_count in range(1, 200, 5):
    preempted, lines_left = threading.Event(), -1
    node = PollingNode("closing")
    time.sleep(0.005)
    lines_left = line_count
    node._executor.wake()
    preempted.wait(0.02)
    node.close()
"""


def test_close_does_not_deadlock_with_executor_thread():
    result = subprocess.run([sys.executable, "-c", CLOSE_WHILE_PREEMPTED], capture_output=True, timeout=30)
    assert (result.returncode, result.stderr) == (0, b"")


FAIL_IN_EXECUTOR = """
from ros_nodes.transport.polling_node import PollingNode

node = PollingNode("failing")
node.call_in_executor(lambda: 1 / 0)
while True:
    node.spin(0.01)
"""


def test_spin_raises_after_executor_thread_fails():
    result = subprocess.run([sys.executable, "-c", FAIL_IN_EXECUTOR], capture_output=True, timeout=30)
    assert result.returncode == 1
    assert b"ZeroDivisionError" in result.stderr
    assert b"ExecutorFailedError" in result.stderr
