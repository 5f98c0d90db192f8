"""An output takes an earlier one's memory only when nothing else can see that."""

import gc
import weakref

import pytest

from support.torch_backend import compiled, torch

from aakaar.importers.segments.recycling import Allocation, Limits, Recycler, shared_recycler  # isort: skip

UNBOUNDED = Limits(least_bytes=64, most_bytes=1 << 40)


def take(recycler, *lengths, is_private=False):
    wanted = [Allocation((n,), (1,), torch.uint8, is_private) for n in lengths]
    return recycler.allocate(wanted)


def marked(recycler, *lengths):
    """Tensors, and weak references to their storages."""
    tensors = take(recycler, *lengths)
    return tensors, [weakref.ref(x.untyped_storage()) for x in tensors]


def test_a_freed_storage_serves_one_later_output():
    recycler = Recycler(UNBOUNDED)
    _, [old] = marked(recycler, 100)
    del _
    assert [x.untyped_storage() is old() for x in take(recycler, 100, 100)] == [True, False]


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x[5:],
        lambda x: x.untyped_storage(),
        lambda x: x.numpy(),
        torch.utils.dlpack.to_dlpack,
        lambda x: x.share_memory_().is_shared(),
        lambda x: x.untyped_storage().resize_(0).nbytes(),
    ],
    ids=["view", "storage", "numpy", "dlpack", "shared", "resized"],
)
def test_a_storage_that_is_held_or_altered_is_left_alone(use):
    recycler = Recycler(UNBOUNDED)
    tensors, [old] = marked(recycler, 100)
    _held = use(tensors.pop())
    [new] = take(recycler, 100)
    assert new.untyped_storage() is not old()
    assert new.untyped_storage().nbytes() == 100


def test_only_a_private_output_gets_a_larger_storage():
    for is_private, nbytes in ((False, 90), (True, 100)):
        recycler = Recycler(UNBOUNDED)
        take(recycler, 100)
        [new] = take(recycler, 90, is_private=is_private)
        assert (new.shape, new.untyped_storage().nbytes()) == ((90,), nbytes)


def test_no_more_is_held_than_was_ever_in_use():
    recycler = Recycler(UNBOUNDED)
    storages = [x for n in range(100, 200) for x in marked(recycler, n, n)[1]]
    assert sum(x().nbytes() for x in storages if x() is not None) == 2 * 199


def test_results_that_were_collected_are_not_all_kept():
    recycler = Recycler(Limits(least_bytes=64, most_bytes=500))
    storages = [x for _, [x] in [marked(recycler, 100) for _ in range(22)]]
    assert sum(x() is not None for x in storages) <= 5


def test_outputs_that_are_all_kept_do_not_slow_every_later_call(monkeypatch):
    monkeypatch.setattr("aakaar.importers.segments.recycling.MOST_HELD", 5)
    recycler = Recycler(UNBOUNDED)
    storages = [x for _, [x] in [marked(recycler, 100) for _ in range(22)]]
    assert sum(x() is not None for x in storages) <= 5


def test_the_memory_goes_with_its_last_user():
    _, [storage] = marked(shared_recycler(UNBOUNDED), 100)
    del _
    gc.collect()
    assert storage() is None


def test_a_step_reuses_the_gradients_that_the_last_one_dropped_and_no_others():
    weight, x = torch.randn(128, 128, requires_grad=True), torch.randn(2, 128)
    run = compiled(lambda x: (x @ weight).sum())
    run(x).backward()  # it compiles, which must leave no garbage that holds its outputs
    dropped, weight.grad = weakref.ref(weight.grad.untyped_storage()), None
    [kept] = torch.autograd.grad(run(x), weight)
    assert kept.untyped_storage() is dropped()
    run(3 * x).backward()
    torch.testing.assert_close(weight.grad, 3 * kept)
    assert weight.grad.resize_(200, 200).shape == (200, 200)
