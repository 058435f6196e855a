"""The simulator's clock, in virtual time."""

import pytest

from robot_rl.robot.faults import Fault, FaultCode
from robot_rl.robot.ipc.messages import SafetyStatus
from robot_rl.robot.sim.sim_clock import INITIAL_TIME, LOCK_STEP_TIMEOUT, SimulationClock
from tests.support.fake_transport import FakeTransport

PERIOD = 0.1


def create_clock(transport: FakeTransport, **options):
    return SimulationClock(
        PERIOD, transport.message_cache, get_monotonic_time=transport.get_monotonic_time, **options
    )


def measure_period(clock, transport: FakeTransport):
    start_time = transport.time
    clock.wait_for_next_period(start_time, transport.wait_for_messages)
    return transport.time - start_time


def test_real_time_clock_does_not_wait_for_the_safety_node():
    transport = FakeTransport()
    clock = create_clock(transport)
    assert [measure_period(clock, transport) for _ in range(3)] == pytest.approx([PERIOD] * 3)


@pytest.mark.parametrize("fault", [None, Fault(code=FaultCode.NODE_TIMEOUT, message="")])
def test_lock_step_clock_waits_once_for_a_missing_or_faulted_acknowledgement(fault):
    transport = FakeTransport()
    clock = create_clock(transport, speed=10, is_lock_step=True)
    transport.deliver_message(SafetyStatus(time=clock.get_ros_time()))
    assert measure_period(clock, transport) == pytest.approx(PERIOD / 10)
    if fault:
        transport.deliver_message(SafetyStatus(time=clock.get_ros_time(), active_fault=fault))
    assert measure_period(clock, transport) == pytest.approx(LOCK_STEP_TIMEOUT)
    assert measure_period(clock, transport) == pytest.approx(PERIOD)
    assert clock.get_ros_time() == pytest.approx(INITIAL_TIME + 3 * PERIOD)
