"""`options(check_nan=True)` names the op and the line where a NaN began."""

import inspect
import math
import threading

import numpy as np
import pytest
from engine.harness import bits, given

import aakaar
import aakaar.language as ol
import aakaar.nn.functional as F
from aakaar.engine import origins
from aakaar.engine.pending import Pending
from support.reference import make, read


def error(function):
    """The lines of the error that `function` raises under the check."""
    with pytest.raises(FloatingPointError) as caught, aakaar.options(check_nan=True):
        read(function())
    return str(caught.value).splitlines()


def place(function, text):
    """The file and number of the line of `function` that has `text`."""
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if text in line)}"


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_the_first_op_is_named_from_the_middle_of_a_fused_kernel(dtype):
    def program():
        x = make([4, -1], dtype) * 2
        y = x.sqrt()
        return (y + 1).tanh().sum()

    assert error(program)[:2] == [
        f"sqrt made a NaN (built at {place(program, 'sqrt')})",
        "    y = x.sqrt()",
    ]


def test_a_composite_is_named_and_so_is_the_infinity_behind_it():
    def program():
        scores = make([[1, 2], [3, 4]]).masked_fill(make([[0], [1]], "bool"), -math.inf)
        return scores.softmax(1) @ given(2, 3)

    text = "\n".join(error(program))
    assert text.startswith(f"softmax made a NaN (built at {place(program, 'softmax')})")
    assert f"was given an infinity as a number (built at {place(program, 'masked_fill')})" in text


@pytest.mark.each_device
def test_an_overflow_is_followed_back():
    def program():
        large = make([1, 100]).exp()
        return large / large.sum()

    text = "\n".join(error(program))
    assert text.startswith(f"div made a NaN (built at {place(program, '/')})")
    assert f"exp made an infinity (built at {place(program, 'exp')})" in text


@pytest.mark.parametrize("is_read_first", [False, True])
def test_a_gradient_names_the_line_of_its_forward_op(is_read_first):
    def program():
        x = make([0, 4], requires_grad=True)
        root = x.sqrt()
        loss = (root * make([0, 1])).sum()
        if is_read_first:
            assert loss.item() == 2
        loss.backward()
        return x.grad

    expected = f"the gradient of sqrt made a NaN (built at {place(program, 'sqrt')})"
    assert error(program)[0] == expected


def test_a_nan_that_is_discarded_is_neither_raised_nor_blamed():
    def harmless():
        x = make([4, -1])
        return aakaar.where(x > 0, x.sqrt(), x)

    def program():
        x = make([4, -1])
        return aakaar.where(x > 0, x.sqrt(), x.log()) + x.acos()[1:]

    with aakaar.options(check_nan=True):
        assert harmless().tolist() == [2, -1]
        assert make([1, math.nan]).nan_to_num().tolist() == [1, 0]
    assert error(program)[0].startswith("log made a NaN")


def test_a_nan_in_the_data_is_not_blamed_on_an_op():
    def program():
        data = make([[1, math.nan]])
        return (data.T * 2).exp()

    lines = error(program)
    where = place(program, "* 2")
    assert lines[0] == f"mul was given a NaN in a tensor of shape [1, 2] (built at {where})"
    assert lines[-1].startswith("  that tensor was built at")


@aakaar.kernel
def roots(x: ol.ptr, out: ol.ptr):
    i = ol.get_global_id()
    out[i] = ol.sqrt(x[i])


def test_a_custom_kernel_is_named():
    def program():
        out = make([0, 0])
        roots(make([4, -1]), out)
        return out + 1

    assert error(program)[0] == f"roots made a NaN (built at {place(program, 'roots')})"


def test_a_function_that_jit_has_recorded_is_checked():
    def program(x):
        return x.log() + 1

    jitted = aakaar.jit(program)
    for _ in range(2):
        jitted(make([1]))
    lines = error(lambda: jitted(make([-1])))
    assert lines[0] == f"log made a NaN (built at {place(program, 'log')})"


@pytest.mark.parametrize("good_calls", [0, 3])
@pytest.mark.filterwarnings("ignore:jit.*it uses check_nan")
def test_a_check_inside_a_jitted_function_is_not_lost(good_calls):
    @aakaar.jit
    def program(x):
        with aakaar.options(check_nan=True):
            y = x.log()
        return y + 1

    assert [program(make([1])).item() for _ in range(good_calls)] == [1] * good_calls
    with pytest.raises(FloatingPointError, match="log made a NaN"):
        program(make([-1]))


def test_callers_are_listed():
    def inner(x):
        return x.log()

    def program():
        return inner(make([-1]))

    assert error(program)[2] == f"  called from {place(program, 'inner')}"


def test_what_is_left_pending_is_checked_at_the_end_but_not_what_came_before():
    earlier = make([-1]).log()
    with pytest.raises(FloatingPointError, match="sqrt made"), aakaar.options(check_nan=True):
        held = make([-1]).sqrt()
    assert np.isnan(read(held)).all()
    assert "built outside the check_nan block" in error(lambda: earlier)[0]


def trained(batches, check_nan):
    model = aakaar.nn.Linear(3, 2).to(batches[0].device)
    model.load_state_dict({"weight": given(2, 3), "bias": given(2)})
    optimizer, errors = aakaar.optim.Adam(model.parameters()), 0
    with aakaar.options(check_nan=check_nan):
        for batch in batches:
            optimizer.zero_grad()
            F.mse_loss(model(batch.sqrt()), given(4, 2)).backward()
            try:
                optimizer.step()
            except FloatingPointError:
                errors += 1
    return [bits(parameter).tolist() for parameter in model.parameters()], errors


def test_a_step_that_meets_a_nan_is_undone_and_others_are_unchanged():
    good = given(4, 3).abs().realize()
    expected, _ = trained([good, good], check_nan=False)
    assert trained([good, (-good).realize(), good], check_nan=True) == (expected, 1)


@pytest.mark.each_device
def test_a_write_happens_once_and_a_bad_one_not_at_all():
    x = make([1, 2, 3]).realize()
    with aakaar.options(check_nan=True):
        x[:2] += 1
        assert x.tolist() == [2, 3, 3]
        x[1:] = (-x[1:]).log()
        with pytest.raises(FloatingPointError, match="log made"):
            x.realize()
    assert x.tolist() == [2, 3, 3]


@pytest.mark.each_device
def test_a_bad_index_is_still_an_index_error():
    with pytest.raises(IndexError), aakaar.options(check_nan=True):
        read(make([-1]).sqrt()[make([5], "int64")])


def test_empty_tensors_pass_and_do_not_hide_a_nan():
    with aakaar.options(check_nan=True):
        assert read(make(np.zeros((0, 3))).exp()).shape == (0, 3)
    assert error(lambda: make(np.zeros(0)).exp().mean())[0].startswith("mean made a NaN")


def test_other_threads_and_later_code_are_not_checked_or_tracked():
    plain, results = Pending.__init__, []
    with aakaar.options(check_nan=True):
        thread = threading.Thread(target=lambda: results.append(make([-1]).log()))
        thread.start()
        thread.join()
    assert Pending.__init__ is plain
    assert not origins.is_tracked(results[0]._node)
    assert np.isnan(read(results[0])).all()


@pytest.mark.parametrize("name", ["check_nan", "source_lines"])
def test_an_option_must_be_a_bool(name):
    with pytest.raises(TypeError, match=f"options: {name} must be True or False"):
        aakaar.options(**{name: "yes"})
