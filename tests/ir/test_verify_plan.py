import re

import pytest
from ir.examples import ARENA, COPY, INPUT, KERNEL, LAUNCH, OUTPUT, PLAN, SCALE, SUM

from aakaar.ir.kernel import Action
from aakaar.ir.plan import Area, Copy, Location, Loop, Output, OutputAlias
from aakaar.ir.verify import InvalidIR, verify_plan

FRESH = (Output(128, None),)


def steps(*steps, **changes):
    return PLAN._replace(steps=steps, **changes)


def launch(action, *buffers, check=None):
    kernel = KERNEL._replace(stages=(SUM, SCALE._replace(action=action)))
    return LAUNCH._replace(kernel=kernel, buffers=buffers, check=check)


OTHER = Location(Area.INPUT, 1)
CHECK = launch(Action.CHECK, OTHER, ARENA, check=0)
UPDATE = launch(Action.UPDATE, OTHER, OUTPUT)

BROKEN = {
    "step 0 (scale): there is no arena0": PLAN._replace(arena=()),
    "step 1 (copy): there is no output0": PLAN._replace(outputs=()),
    "uses 128 bytes of arena0, which has 64": PLAN._replace(arena=((64,),)),
    "has 1 buffers, not 2": steps(LAUNCH._replace(buffers=(INPUT,))),
    "has 0 scalars, not 1": steps(LAUNCH._replace(scalars=())),
    "needs a label": steps(CHECK._replace(check=None)),
    "reads arena0 before it is written": steps(COPY, LAUNCH),
    "writes input0": steps(LAUNCH, Copy(ARENA, INPUT, 128)),
    "output0 is never written": steps(LAUNCH, outputs=FRESH),
    "step 2 (scale): reads input0 after it is overwritten": steps(LAUNCH, COPY, LAUNCH),
    "makes a check after input0 is overwritten": steps(UPDATE, CHECK),
    "reads output0 before it is written": steps(UPDATE, outputs=FRESH),
    "uses arena0, though output0, its alias, is in use": PLAN._replace(
        outputs=FRESH, aliases=(OutputAlias(0, 0),)
    ),
    "step 0 (loop): step 0 (scale): reads input0 after it is": steps(Loop(2, 1, (LAUNCH, COPY))),
    "(loop): runs nothing": steps(Loop(0, 1, (LAUNCH,))),
    "shares its counter": steps(Loop(2, 1, (Loop(2, 1, (LAUNCH,)),))),
    "step 1 (scale): reads a counter outside its loop": steps(
        Loop(2, *LAUNCH.scalars, (LAUNCH,)), LAUNCH
    ),
    "output1 is the second to reuse input0": PLAN._replace(outputs=PLAN.outputs * 2),
}
VALID = {
    "a result copied over its input": PLAN,
    "a map in place": steps(launch(Action.MAP, INPUT, OUTPUT)),
    "a check before an update in place": steps(CHECK, UPDATE),
    "an update of a copy": steps(Copy(INPUT, OUTPUT, 128), UPDATE, CHECK, LAUNCH, outputs=FRESH),
    "a loop": steps(Loop(2, 1, (LAUNCH,)), COPY),
    "an empty output": steps(outputs=(Output(0, None),)),
}


@pytest.mark.parametrize("message", BROKEN)
def test_refuses(message):
    with pytest.raises(InvalidIR, match=re.escape(message)):
        verify_plan(BROKEN[message])


@pytest.mark.parametrize("name", VALID)
def test_accepts(name):
    verify_plan(VALID[name])
