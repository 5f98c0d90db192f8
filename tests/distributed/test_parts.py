"""What needs no job: the sampler, the buckets and the refusals."""

import pytest

import aakaar
from aakaar import distributed
from aakaar.distributed.buckets import sort_into_buckets
from aakaar.utils.data import DistributedSampler


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("count", "ranks"), [(12, 3), (10, 4), (2, 5), (0, 2)])
def test_a_sampler_shares_indices_as_pytorchs_does(torch, count, ranks, drop_last):
    for rank in range(ranks):
        arguments = (range(count), ranks, rank, False, 0, drop_last)
        ours, theirs = (
            DistributedSampler(*arguments),
            torch.utils.data.DistributedSampler(*arguments),
        )
        assert (list(ours), len(ours)) == (list(theirs), len(theirs))


def test_shuffled_shares_cover_the_data_and_depend_only_on_seed_and_epoch():
    def shares(epoch):
        samplers = [DistributedSampler(range(30), 3, rank, seed=5) for rank in range(3)]
        for sampler in samplers:
            sampler.set_epoch(epoch)
        return [index for sampler in samplers for index in sampler]

    state = aakaar.get_rng_state().tolist()
    assert sorted(shares(0)) == sorted(shares(1)) == list(range(30))
    assert shares(0) == shares(0) != shares(1)
    assert aakaar.get_rng_state().tolist() == state


def test_a_bucket_holds_one_type_up_to_its_capacity():
    tensors = [aakaar.zeros(n) for n in (2, 3, 9, 1, 4)]
    tensors.insert(1, aakaar.zeros(1, dtype=aakaar.float64))
    buckets = sort_into_buckets(tensors, 20)
    assert [[x.numel() for x in bucket] for bucket in buckets] == [[2, 3], [1], [9], [1, 4]]


@pytest.mark.parametrize(
    "call",
    [
        lambda: distributed.get_rank(),
        lambda: distributed.all_reduce(aakaar.ones(1)),
        lambda: DistributedSampler(range(3)),
        lambda: aakaar.nn.parallel.DistributedDataParallel(aakaar.nn.Linear(1, 1)),
    ],
)
def test_a_call_before_joining_says_what_to_do(call):
    assert not distributed.is_initialized()
    with pytest.raises(RuntimeError, match=r"init_process_group\(\) first"):
        call()


def test_another_backend_is_refused():
    with pytest.raises(ValueError, match="the only backend is 'mpi', not 'nccl'"):
        distributed.init_process_group("nccl")
