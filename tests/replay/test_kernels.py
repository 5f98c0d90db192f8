"""Custom kernels and autograd.Function under jit."""

import pytest
from engine.harness import run_python
from replay.twin_runs import given, runs

import aakaar
import aakaar.language as ol


@aakaar.kernel
def blend(x: ol.ptr, y: ol.ptr, total: ol.ptr, weight: float, shift: int):
    i = ol.get_global_id()
    y[i] += weight * x[i + shift]
    ol.atomic_add(x[i] > 0, total, 0)


class Scale(aakaar.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        aakaar.execute_kernel("vector_scale", x, y := aakaar.empty_like(x), scale=factor)
        return y

    @staticmethod
    def backward(ctx, grad):
        aakaar.execute_kernel("vector_scale", grad, grad, scale=-ctx.factor)
        return grad, None


@runs(2)
def test_a_launch_is_replayed_with_new_tensors_and_floats(jit):
    state = given(3, 9)

    @jit
    def step(x, weight):
        total = x.new_zeros(1)
        blend(x * 2, state[1], total, weight=weight / 2, shift=0)
        return total, state.sum(0)

    for turn in range(4):
        yield step(given(9, seed=turn), 0.5 + turn), state


@runs(2)
def test_views_of_one_tensor_may_overlap_in_one_call_and_not_the_next(jit):
    x, total = given(20), given(1)
    step = jit(lambda a, b: blend(a, b, total, 1.0, 0, grid=1, block=1))
    for start in (10, 12, 0):
        step(x[:4], x[start : start + 4])
        yield x, total


@runs(2)
def test_a_name_that_is_registered_again_is_not_replayed_stale(jit):
    x = given(4)
    step = jit(lambda: aakaar.execute_kernel("bump", x))
    for amount in (1, 10):
        aakaar.register_kernel_from_code(f"def bump(x: ol.ptr): x[ol.get_global_id()] += {amount}")
        for _ in range(2):
            step()
            yield x


@runs(2)  # a replay that fails is run again in Python, for the error
def test_a_replay_that_goes_out_of_bounds_raises_and_touches_nothing(jit):
    aakaar.register_kernel_from_code("def mark(at: ol.ptr, y: ol.ptr): y[int(at[0])] += 1")
    y = given(4)
    step = jit(lambda at: aakaar.execute_kernel("mark", at, y))
    for at in (1, 2, 4, 3):
        try:
            step(y.new_full((1,), at).realize())
            aakaar.synchronize()
        except IndexError as error:
            yield str(error).partition(" (")[0]
        yield y


@runs(3)  # the first call finds no gradient to clear, and the third another factor
def test_a_training_step_through_a_function(jit):
    w = given(4, 4, requires_grad=True)
    optimizer = aakaar.optim.SGD([w], lr=0.01)

    @jit
    def step(x, factor):
        optimizer.zero_grad()
        loss = Scale.apply((Scale.apply(x @ w, factor) + x).square().mean(), 2.0)
        loss.backward()
        optimizer.step()
        return loss

    for turn in range(4):
        yield step(given(3, 4, seed=turn), 1.0 + turn), w, w.grad


@runs(3, warns="ScaleBackward")
def test_a_function_that_is_differentiated_outside_is_run_each_time(jit):
    x = given(4, requires_grad=True)
    forward = jit(lambda x: Scale.apply(x, 3.0).sin())
    for _ in range(3):
        forward(x).sum().backward()
        yield x.grad


@pytest.mark.cpu_only
def test_the_first_launch_of_a_process_may_be_under_jit():
    script = """if True:
        import warnings, aakaar
        warnings.simplefilter("error")
        x = aakaar.ones(2)
        @aakaar.jit
        def double():
            aakaar.execute_kernel("vector_scale", x, x, scale=2)
        double(), double(), double()
        print(x.tolist())
    """
    assert run_python(script).stdout.strip() == "[8.0, 8.0]"
