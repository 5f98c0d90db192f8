"""Whole steps, and gradients through a jitted forward pass."""

import copy
import gc
import types
import weakref

import pytest
from engine.harness import counted
from replay.twin_runs import compare, given, runs

import aakaar
from aakaar import nn, optim
from aakaar.nn import functional as F
from aakaar.runtime.buffers import Buffer, pool
from support import reference
from support.reference import create, make, read


def _model(*middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Tanh(), nn.Linear(4, 2)).to(reference.DEVICE)


def _step(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def _all_of(model, optimizer):
    return model.state_dict(), [p.grad for p in model.parameters()], optimizer.state_dict()


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, lr=0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
    "adamw": lambda p: optim.AdamW([{"params": p[:2], "lr": 0.1}, {"params": p[2:]}], lr=0.02),
    "rmsprop": lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_follows_its_schedule(name):
    def scenario(jit):
        model = _model()
        optimizer = OPTIMIZERS[name](model.parameters())
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        step, losses = jit(_step(model, optimizer)), []
        for n in range(6):
            losses.append(step(given(5, 3, seed=n)))
            schedule.step()
            yield _all_of(model, optimizer)
        yield losses

    assert compare(scenario) == 3  # the first step makes the state, and the third varies


@runs(3)
def test_schedulers_inside_the_step(jit):
    model = _model()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    warm_up = optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: (epoch + 1) / 4)
    cosine = optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
    schedule = optim.lr_scheduler.SequentialLR(optimizer, [warm_up, cosine], [3])
    train = _step(model, optimizer)

    @jit
    def step(x):
        rate, loss = optimizer.param_groups[0]["lr"], train(x)
        schedule.step()
        return loss, rate

    for n in range(6):
        yield step(given(5, 3, seed=n)), _all_of(model, optimizer), schedule.state_dict()


@pytest.mark.parametrize("use", ["train", "rate", "state"])
def test_using_what_a_scheduler_has_just_changed(use):
    def scenario(jit):
        model = _model()
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        schedule, train = optim.lr_scheduler.ExponentialLR(optimizer, 0.5), _step(model, optimizer)
        then = {
            "train": train,
            "rate": lambda x: optimizer.param_groups[0]["lr"],
            "state": lambda x: schedule.get_last_lr(),
        }[use]
        step = jit(lambda x: (schedule.step(), then(x)))
        for n in range(3):
            yield step(given(5, 3, seed=n)), _all_of(model, optimizer), schedule.state_dict()

    assert compare(scenario, warns="as well as stepping it") == 3


@runs(3)
def test_batch_norm_dropout_clipping_and_modes(jit):
    model = _model(nn.BatchNorm1d(4), nn.Dropout(0.25))
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    @jit
    def step(x, labels):
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        return loss / 2, norm

    for n in range(6):
        model.train(n != 3)
        yield step(given(5, 3, seed=n), make([0, 1, 1, 0, 1], "int64")), _all_of(model, optimizer)


@runs(2)
def test_loading_state_between_steps(jit):
    model = _model()
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    step, other = jit(_step(model, optimizer)), _model()
    for n in range(6):
        yield step(given(5, 3, seed=n)), _all_of(model, optimizer), other.state_dict()
        if n == 1:
            saved = copy.deepcopy(optimizer.state_dict())
        if n == 3:
            model.load_state_dict(other.state_dict())
            optimizer.load_state_dict(saved)
    yield saved


@runs(5)
def test_replaced_and_frozen_parameters(jit):
    model = _model()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    step = jit(_step(model, optimizer))
    for n in range(7):
        yield step(given(5, 3, seed=n)), _all_of(model, optimizer)
        if n == 2:
            model[0].bias = nn.Parameter(given(4))
            model[0].bias.grad = given(4, seed=1)
        if n == 4:
            model[2].weight.requires_grad_(False)
            model[2].weight.data = given(2, 4)
            model[2].weight.grad = None


@runs(3)
def test_gradients_accumulate_over_calls(jit):
    model = _model()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    accumulate = jit(lambda x: model(x).sum().backward())
    update = jit(lambda: (optimizer.step(), optimizer.zero_grad()))
    for n in range(9):
        accumulate(given(5, 3, seed=n))
        if n % 3 == 2:
            update()
        yield _all_of(model, optimizer)


@runs(2)
def test_two_steps_in_one_call(jit):
    model = _model()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    step = _step(model, optimizer)
    twice = jit(lambda x: [step(x), step(x * 2)])
    for n in range(4):
        yield twice(given(5, 3, seed=n)), _all_of(model, optimizer)


@pytest.mark.parametrize("style", ["no_grad", "data", "rebinding"])
def test_an_update_written_by_hand(style):
    def scenario(jit):
        w = nn.Parameter(given(3))

        @jit
        def step(x, rate):
            (x * w).square().sum().backward()
            if style == "no_grad":
                with aakaar.no_grad():
                    w.sub_(w.grad, alpha=rate)
            elif style == "data":
                w.data -= rate * w.grad
            else:
                w.data = w.data - rate * w.grad
            w.grad = None

        for n in range(4):
            before = w.detach()
            yield step(given(3, seed=n), 0.1 / (n + 1)), w, before

    assert compare(scenario) == 2


@runs(3)
def test_gradients_flow_through_a_forward_pass(jit):
    model = _model()
    forward = jit(model)
    for n in range(3):
        x = given(5, 3, seed=n, requires_grad=True)
        first, second = forward(x), forward(x * 2)
        yield first
        (first * second).sum().backward()
        with aakaar.no_grad():
            yield x.grad, [p.grad for p in model.parameters()], forward(x)
        model.zero_grad()


@runs(2)
def test_a_cell_that_is_called_in_a_loop(jit):
    w = given(3, requires_grad=True)
    cell = jit(lambda h: (h * w).tanh())
    for n in range(2):
        h = given(3, seed=n)
        for _ in range(4):
            h = cell(h)
        h.sum().backward()
        yield w.grad


@runs(1)
def test_a_gradient_with_respect_to_an_argument(jit):
    @jit
    def saliency(x):
        inner = x.detach().requires_grad_()
        (x.requires_grad_().sin() * inner).sum().backward()
        return inner

    for n in range(3):
        inner = saliency(x := given(3, seed=n))
        inner.sum().backward()
        yield x, x.grad, inner, inner.grad


@runs(1)
def test_gradients_are_laid_out_like_the_leaves_that_a_call_makes(jit):
    f = jit(lambda x, y: (x.detach().requires_grad_(), y.requires_grad_()))
    for n in range(3):
        x, y = f(given(2, 3, seed=n).T, given(2, 3).T)
        (x * y).sum().backward()
        yield x.grad, y.grad


@runs(3, warns="ops from before the call")
def test_a_backward_pass_that_leaves_the_function(jit):
    w = given(3, requires_grad=True)
    f = jit(lambda y: y.sum().backward())
    for n in range(3):
        yield f(w * given(3, seed=n)), w.grad


@pytest.mark.cpu_only
def test_a_recording_keeps_no_model_alive():
    @aakaar.jit
    def step(model, optimizer, schedule):
        _step(model, optimizer)(aakaar.ones(2, 3))
        schedule.step()

    optimizer = optim.SGD((model := _model()).parameters(), lr=0.1)
    schedule = optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in range(4):
        step(model, optimizer, schedule)
    weight = weakref.ref(model[0].weight)
    del model, optimizer, schedule
    gc.collect()
    assert weight() is None


def test_a_returned_loss_cannot_go_backward_again():
    model = _model()
    step = aakaar.jit(_step(model, optim.SGD(model.parameters())))
    for _ in range(4):
        with pytest.raises(RuntimeError, match="freed by an earlier backward"):
            step(given(5, 3)).backward()


@pytest.mark.parametrize("bad_call", [0, 1, 3])
def test_a_failed_check_takes_no_step(bad_call):
    def scenario(jit):
        model = _model(nn.Dropout(0.25))
        optimizer = optim.Adam(model.parameters())

        @jit
        def step(x, labels):
            optimizer.zero_grad()
            F.cross_entropy(model(x), labels).backward()
            optimizer.step()

        for n in range(6):
            try:
                step(given(2, 3, seed=n), make([0, 7 if n == bad_call else 1], "int64"))
                read(model[0].weight)  # a GPU raises at the next read
            except IndexError as error:
                yield str(error)
            yield _all_of(model, optimizer)

    assert compare(scenario) <= 4


def test_steady_steps_build_nothing_and_keep_no_memory():
    table = create(nn.Embedding, 4096, 64)
    optimizer, rows = optim.SGD(table.parameters(), lr=0.1), make([1, 2], "int64")
    step = aakaar.jit(_step(table, optimizer))
    for _ in range(2):
        read(step(rows))
    in_use = aakaar.stats().bytes_in_use
    with counted() as work:
        for _ in range(5):
            read(step(rows))
    assert (work.plans_built, work.kernels_compiled) == (0, 0)
    assert aakaar.stats().bytes_in_use <= in_use


@pytest.mark.cpu_only
def test_a_replay_needs_no_more_memory_than_a_plain_step(monkeypatch):
    def peak(step):
        for _ in range(3):
            step(x)
        monkeypatch.setattr(pool, "peak_bytes", pool.bytes_in_use)
        step(x)
        return pool.peak_bytes

    layer, x = create(nn.Linear, 256, 256), given(2, 256)
    plain = _step(layer, optim.SGD(layer.parameters(), lr=0.1))
    assert peak(aakaar.jit(plain)) < peak(plain) + layer.weight.numel()  # a quarter of a gradient


@pytest.mark.parametrize("kept", ["outside", "as a view", "returned", "summed", "not"])
def test_old_gradients_last_for_whoever_uses_them(kept):
    def scenario(jit):
        layer = create(nn.Linear, 64, 64)
        optimizer, weight = optim.SGD(layer.parameters(), lr=0.1), layer.weight
        weight.grad = given(64, 64)

        @jit
        def step(x, labels):
            old = weight.grad
            result = old if kept == "returned" else old.sum() if kept == "summed" else old.shape
            optimizer.zero_grad()
            F.cross_entropy(layer(x), labels).backward()
            optimizer.step()
            return result

        for n in range(5):
            held = weight.grad if kept == "outside" else kept == "as a view" and weight.grad[1]
            try:
                result = step(given(2, 64, seed=n), make([0, 99 if n == 4 else 1], "int64"))
                read(weight)  # a GPU raises at the next read
                yield result
            except IndexError as error:
                yield str(error)
            yield held, weight

    assert compare(scenario) <= 3


@pytest.mark.parametrize("bad_call", [0, 1, 4])
@pytest.mark.parametrize("style", ["raises", "catches", "restores", "returns history"])
def test_a_bad_label_leaves_the_state_that_it_leaves_undecorated(style, bad_call):
    def scenario(jit):
        model, state = _model(nn.BatchNorm1d(4)), types.SimpleNamespace(begun=0, ended=0, failed=0)
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        @jit
        def step(x, labels):
            state.begun += 1
            old = [p.grad for p in optimizer.param_groups[0]["params"]]
            optimizer.zero_grad()
            F.cross_entropy(model(x), labels).backward()
            try:
                optimizer.step()
            except IndexError:
                state.failed += 1
                if style == "restores":
                    return old
                if style != "catches":
                    raise
            state.ended += 1
            schedule.step()
            return model(x) if style == "returns history" else None

        for n in range(7):
            try:
                yield step(given(2, 3, seed=n), make([0, 7 if n == bad_call else 1], "int64"))
            except IndexError as error:
                yield str(error)
            yield _all_of(model, optimizer), vars(state), schedule.state_dict()

    if reference.DEVICE != "cpu":
        pytest.skip("a GPU raises at the next read")
    assert compare(scenario) <= 5


@pytest.mark.cpu_only
def test_a_check_that_comes_late_finds_the_old_gradients_whole():
    def scenario(jit):
        layers = nn.Sequential(*(nn.Linear(256, 256) for _ in range(3)))

        @jit
        def step(x, shift):
            old = layers[0].weight.grad
            layers.zero_grad()
            hidden = layers(x)
            try:
                hidden[0, hidden.argmax(1) + shift].sum().backward()
                aakaar.realize(*(p.grad for p in layers.parameters()))
            except IndexError:
                return old
            return None

        for shift in (0, 0, 0, 0, 999):
            yield step(given(128, 256), make(shift, "int64"))

    assert compare(scenario) == 3


def test_a_rate_that_is_a_tensor_follows_a_scheduler_inside_the_step():
    def scenario(jit):
        model, rate = _model(), aakaar.tensor(0.5)
        optimizer = optim.SGD(model.parameters(), lr=rate)
        schedule, train = optim.lr_scheduler.ExponentialLR(optimizer, 0.5), _step(model, optimizer)
        step = jit(lambda x: (train(x), schedule.step())[0])
        for n in range(6):
            yield step(given(5, 3, seed=n)), rate, _all_of(model, optimizer)
            if n == 3:
                rate.fill_(0.25)

    assert compare(scenario) == 3


@pytest.mark.parametrize("use", ["reads", "writes"])
def test_a_schedule_that_shares_state_with_the_step(use):
    def scenario(jit):
        model, state = _model(), types.SimpleNamespace(steps=0)

        def factor(epoch):
            state.steps += use == "writes"
            return 1 / (1 + state.steps)

        optimizer = optim.SGD(model.parameters(), lr=0.1)
        schedule, train = optim.lr_scheduler.LambdaLR(optimizer, factor), _step(model, optimizer)

        @jit
        def step(x):
            train(x)
            schedule.step()
            state.steps += 1

        for n in range(4):
            yield step(given(5, 3, seed=n)), _all_of(model, optimizer), vars(state)

    assert compare(scenario, warns="its scheduler runs code") == 4


HOLDS = {
    "itself": lambda x: x,
    "a view": lambda x: x.view(-1),
    "a pending result": lambda x: x * 2,
    "an array": lambda x: x.to_numpy(),
}


@pytest.mark.parametrize("hold", HOLDS)
def test_memory_is_reused_only_when_nothing_holds_it(hold):
    def scenario(jit):
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(reference.DEVICE)
        optimizer = optim.Adam(model.parameters(), lr=0.1)
        step, held = jit(_step(model, optimizer)), []
        for n in range(8):
            held.append(step(given(5, 3, seed=n)))
            if n % 3 == 1:
                held += [HOLDS[hold](p.grad) for p in model.parameters()]
                held += [HOLDS[hold](state["exp_avg"]) for state in optimizer.state.values()]
        yield held, _all_of(model, optimizer)

    assert compare(scenario) == 2


def test_a_gradient_that_served_as_filters_is_not_remembered_as_such():
    def scenario(jit):
        layer = create(nn.Conv2d, 16, 16, 3)
        step = jit(_step(layer, optim.SGD(layer.parameters(), lr=0.1)))
        for n in range(4):
            step(given(1, 16, 6, 6, seed=n))
            yield read(F.conv2d(given(1, 16, 6, 6), layer.weight.grad))

    assert compare(scenario) == 2


@pytest.mark.cpu_only
def test_a_steady_step_allocates_only_its_loss(monkeypatch):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    step, x = aakaar.jit(_step(model, optim.Adam(model.parameters()))), given(5, 3)
    for _ in range(4):
        step(x)
    made, make_buffer = [], Buffer.__init__
    monkeypatch.setattr(Buffer, "__init__", lambda *given: made.append(make_buffer(*given)))
    step(x)
    assert len(made) == 1
