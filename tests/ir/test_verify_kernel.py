import re

import pytest
from ir.examples import KERNEL, READ, SCALE, SUM, TERMS

from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import float32, float64, int64
from aakaar.ir.kernel import Action, Apply, Form, Literal, Position, Scalar
from aakaar.ir.verify import InvalidIR, verify_kernel

LOADED = ix.counter("t0", 32)


def staged(*stages, form=Form.ROWS):
    return KERNEL._replace(form=form, stages=stages)


def scaling(**changes):
    return staged(SUM, SCALE._replace(**changes))


def with_terms(*terms):
    return scaling(terms=terms + TERMS[len(terms) :])


BROKEN = {
    "has no stages": staged(),
    "stage 1 (map): t0: t2 is not an earlier term": with_terms(Apply(float32, ops.NEG, (2,))),
    "i1 in [i1] is not a loop": with_terms(Position(int64, ix.counter("i1", 2))),
    "t1: t0 in [t0] is not a loop": with_terms(READ, READ._replace(offset=LOADED)),
    "(map): t0 in [t0] is not a loop": scaling(offset=LOADED),
    "the guard is float32": with_terms(READ, READ._replace(guard=0)),
    "b0 is float32, not float64": with_terms(READ._replace(dtype=float64)),
    "there is no buffer b3": with_terms(READ._replace(buffer=3)),
    "there is no scalar a1": with_terms(Scalar(float32, 1)),
    "t2: an operand is int64": with_terms(Literal(int64, 1)),
    "reads b1 before it is written": staged(SCALE, SUM),
    "reads b2 before it is written": with_terms(READ._replace(buffer=2)),
    "output b2 is never written": staged(SUM),
    "writes b0, an input": scaling(buffer=0),
    "b2 is float32, not int64": scaling(dtype=int64),
    "a result is int64": scaling(terms=(Literal(int64, 1),), results=(0,)),
    "has 2 results, not 1": scaling(results=(0, 1)),
    "the condition is float32": scaling(action=Action.CHECK, results=(0, 1)),
    "updates b1, which holds no base": staged(SUM._replace(action=Action.UPDATE), SCALE),
    "cannot reduce by None": staged(SUM._replace(combiner=None), SCALE),
    "has 5 rows, and stage 0 has 4": scaling(rows=5),
    "does not belong here in a map kernel": staged(SUM, SCALE, form=Form.MAP),
    "does not belong here in a contract kernel": staged(SCALE, form=Form.CONTRACT),
    "has i0 < 8, and stage 0 has i0 < 9": staged(
        SUM._replace(action=Action.MAP, extents=(9,)), SCALE, form=Form.MAP
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_refuses(message):
    with pytest.raises(InvalidIR, match=re.escape(message)):
        verify_kernel(BROKEN[message])


def test_accepts_a_loaded_position():
    verify_kernel(scaling(terms=(Literal(int64, 1), READ._replace(offset=LOADED)), results=(1,)))


def test_an_update_may_read_the_base_in_its_output():
    terms = (READ._replace(buffer=2), *TERMS[1:])
    verify_kernel(scaling(action=Action.UPDATE, terms=terms))
