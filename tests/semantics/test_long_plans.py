"""Ctrl-C stops a long plan and changes no tensor, unless the plan has begun to overwrite one."""

import sys

import pytest
from engine.harness import given, run_python

import aakaar

pytestmark = [pytest.mark.cpu_only, pytest.mark.slow]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "program",
    [
        "endless_plans_stop",
        "interrupt_main_stops_a_plan",
        "a_profiled_plan_stops",
        "a_stopped_plan_can_run_again",
        "a_stopped_replay_changes_nothing",
        "a_replay_never_leaves_half_a_gradient",
        "a_replay_stops_though_another_signal_has_a_handler",
        "a_count_of_steps_does_not_make_a_plan_finish",
        "a_plan_that_has_overwritten_a_tensor_finishes",
        "ctrl_c_does_not_wait_with_another_signal",
        "a_programs_own_handler_of_ctrl_c_waits",
    ],
)
def test_in_a_process_that_ends_itself_if_a_plan_goes_on(program):
    run_python(f"from semantics.long_plans import *; signal.alarm(120); {program}()")


def test_only_a_kernel_whose_tasks_may_be_long_polls():
    def polls(tensor):
        return "poll(" in aakaar.explain(tensor).dump("loops")

    x = given(64)
    assert not polls(x.expand(1 << 30, 64).exp().softmax(1))
    assert not polls(x.expand(64, 64) @ given(64, 64))
    assert polls(x[:1].expand(1 << 30).cumprod(0))
