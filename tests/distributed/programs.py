"""What each rank runs: `python programs.py NAME DEVICE`."""

import copy
import datetime
import json
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from engine.harness import counted

import aakaar
from aakaar import distributed as dist
from aakaar import nn
from aakaar.distributed import ReduceOp, membership, messages, world
from aakaar.nn.parallel import DistributedDataParallel
from aakaar.utils.data import DataLoader, DistributedSampler, TensorDataset
from support import reference
from support.reference import DTYPES, FLOATS, NAN, assert_equal, create, make, rounded, sample

FEATURES = sample((48, 6))
LABELS = FEATURES[:, :3].argmax(1)
BATCH, EPOCHS = 12, 3


def network(library, seed):
    layers = library.nn.Linear(6, 10), library.nn.Tanh(), library.nn.Linear(10, 3)
    model = library.nn.Sequential(*layers)
    with library.no_grad():
        for number, parameter in enumerate(model.parameters()):
            parameter.copy_(library.tensor(sample(parameter.shape, seed=seed + number) / 4))
    return model


def train(library, model, batches):
    """Yields each step's loss. Clipping shows whether it saw the averaged gradients."""
    optimizer = library.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
    for inputs, labels in batches:
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        library.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        yield loss


def batches(size, **place):
    data = TensorDataset(make(FEATURES), make(LABELS, "int64"))
    sampler = DistributedSampler(data, **place)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        yield from DataLoader(data, size, sampler=sampler)


def training(rank, size):
    model = network(aakaar, seed=10 * rank).to(reference.DEVICE)
    losses, plans = [], []
    wrapped = DistributedDataParallel(model, bucket_cap_mb=200 / 2**20)  # three buckets
    for loss in train(aakaar, wrapped, batches(BATCH // size)):
        dist.all_reduce(loss, ReduceOp.AVG)
        losses.append(loss.item())
        plans.append(aakaar.stats().plans_built)
    weights = [None] * size
    dist.all_gather_object(weights, [parameter.tolist() for parameter in model.parameters()])
    assert weights == [weights[0]] * size
    assert plans[-1] == plans[4]
    if rank == 0:
        print(json.dumps({"losses": losses, "weights": weights[0]}))


def reductions(rank, size):
    for dtype in DTYPES:
        every = np.stack([sample((2, 3), dtype, seed, -3, 4) for seed in range(size)])
        every = np.round(every * 4) / 4 if dtype in FLOATS else every  # so that all is exact
        wanted = {"SUM": np.sum, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max}
        for op, function in wanted.items():
            x = make(every[rank], dtype)
            assert dist.all_reduce(x, ReduceOp[op], async_op=True).wait()
            assert_equal(x, rounded(function(every, 0), dtype), dtype)
        x = make(every[rank], dtype)
        dist.broadcast(x, size - 1)
        assert_equal(x, every[-1], dtype)
    for op in (ReduceOp.MIN, ReduceOp.MAX):
        x = make([NAN if rank == n else 1 for n in range(size + 1)])
        dist.all_reduce(x, op)
        assert_equal(x, [NAN] * size + [1])
    x = make(60_000, "float16")  # the sum alone would overflow
    dist.all_reduce(x, ReduceOp.AVG)
    assert x.item() == 60_000
    dist.all_reduce(make([]))
    x = make(rank + 1)
    dist.reduce(x, 1)
    assert x.item() == (size * (size + 1) // 2 if rank == 1 else rank + 1)


def gathers(rank, size):
    parts = [make(0) for _ in range(size)]
    dist.all_gather(parts, make(rank))
    assert [part.item() for part in parts] == list(range(size))
    for shape in [(size, 2), (2 * size,)]:
        whole = create(aakaar.zeros, shape)
        dist.all_gather_into_tensor(whole, make([rank, -rank]))
        assert_equal(whole, np.outer(range(size), [1, -1]).reshape(shape))
    objects = [{"rank": rank}, make([rank])]
    dist.broadcast_object_list(objects, 1)
    assert (objects[0], objects[1].item()) == ({"rank": 1}, 1)


def aliasing(rank, size):
    x = make(np.ones((2, 2)), requires_grad=True)
    earlier, row = x * 2, x[0]
    dist.all_reduce(x[:, 1])
    assert (earlier.tolist(), row.tolist()) == ([[2, 2]] * 2, [1, size])
    assert x.is_leaf


def disagreements(rank, size):
    with pytest.raises(RuntimeError, match=r"SUM on float32 \(2, 3\)") as raised:
        dist.all_reduce(make(np.ones((3, 2) if rank else (2, 3))))
    assert "(3, 2)" in str(raised.value)
    with pytest.raises(RuntimeError, match="calls barrier"):
        dist.barrier() if rank else dist.broadcast(make(1), 0)
    with pytest.raises(RuntimeError, match="differ further on"):
        DistributedDataParallel(nn.Sequential(*[nn.Linear(2, n) for n in [2] * 9 + [rank + 1]]))
    with pytest.raises(ValueError, match=f"no rank {size} in a job of {size}"):
        dist.broadcast(make(1), size)
    with pytest.raises(ValueError, match=f"expected a list of {size}"):
        dist.all_gather([make(1)], make(1))
    with pytest.raises(NotImplementedError, match="group"):
        dist.barrier(group=object())
    dist.barrier()


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Parameter(make([1], "bfloat16"))
        self.of_rank_1, self.unused = nn.Parameter(make([1])), nn.Parameter(make([1]))
        self.frozen = nn.Parameter(make([dist.get_rank()]), requires_grad=False)
        self.register_buffer("seen", make(0, "int64"))

    def forward(self, scale):
        self.seen += dist.get_rank() + 1
        return (self.shared + (self.of_rank_1 if dist.get_rank() == 1 else 0)).sum() * scale


def wrapper(rank, size):
    model = copy.deepcopy(DistributedDataParallel(Branches()))
    inner = model.module
    with model.no_sync():
        model(6.0 * rank).backward()
    assert (inner.shared.grad.item(), inner.seen.item()) == (6 * rank, rank + 1)
    grad = inner.shared.grad
    for loss in [model(6.0), model(12.0)]:
        loss.backward()
    assert inner.shared.grad is grad
    assert (grad.item(), inner.of_rank_1.grad.item()) == (18 + 3 * (size - 1), 24 / size)
    assert (inner.unused.grad, inner.frozen.item(), inner.seen.item()) == (None, 0, 3)
    assert all(name.startswith("module.") for name in model.state_dict())
    if rank == 0:  # neither of these involves the other ranks
        model(1.0).item()
        make([1], requires_grad=True).sum().backward()


def jitted(rank, size):
    model = DistributedDataParallel(create(nn.Linear, 1, 1))
    forward, x = aakaar.jit(model), make([[rank]])
    for _ in range(4):
        model.zero_grad()
        with model.no_sync():
            forward(x).sum().backward()
        forward(x).sum().backward()
        assert model.module.weight.grad.item() == size - 1


def no_product_runs_twice(rank, size):
    def work(model):
        x = make(sample((64, 64)))
        with counted() as counts:
            for loss in train(aakaar, model, [(x, make(np.zeros(64), "int64"))] * 2):
                loss.item()
        return counts.bytes_moved

    model = nn.Sequential(create(nn.Linear, 64, 2), create(nn.Linear, 2, 2))
    alone = work(model)
    assert work(DistributedDataParallel(model)) - alone < 64 * 64 * 4  # x is not read again


def everything(rank, size):
    for program in (reductions, gathers, aliasing, disagreements, wrapper, jitted):
        program(rank, size)
    no_product_runs_twice(rank, size)
    training(rank, size)


def in_pieces(rank, size):
    """With a limit of 25 bytes, and an MPI that refuses more."""
    job, messages.LARGEST_BYTES = membership.current("in_pieces"), 25
    communicator = job.communicator

    def limited(name):
        def call(*arguments):
            assert all(getattr(x, "nbytes", 0) <= 25 for x in arguments if np.ndim(x)), name
            getattr(communicator, name)(*arguments)

        return call

    calls = {name: limited(name) for name in ("Bcast", "Allreduce", "Allgather")}
    job.communicator = SimpleNamespace(Iallgather=communicator.Iallgather, **calls)
    objects = [None] * size
    dist.all_gather_object(objects, "rank" * 50 * rank)
    assert objects == ["rank" * 50 * other for other in range(size)]
    dist.broadcast_object_list(objects := [list(range(100 * rank))], src=1)
    assert objects == [list(range(100))]
    reductions(rank, size), gathers(rank, size), training(rank, size)


def cores(rank, size):
    print(json.dumps([dist.get_node_local_rank(), aakaar.get_num_threads()]) + "\n", end="")


def raises(rank, size):
    try:
        if rank == 1:
            raise ValueError("a bad batch")
        dist.barrier()
    finally:
        dist.destroy_process_group()


def exits(rank, size):
    dist.barrier() if rank == 0 else sys.exit()


def stalls(rank, size):
    dist.barrier() if rank == 0 else time.sleep(600)


if __name__ == "__main__":
    name, reference.DEVICE = sys.argv[1:]
    if name == "cores":  # a machine of six, on which the launcher binds nothing
        aakaar.runtime.cpu.cores._quota = lambda: None
        os.sched_getaffinity = lambda _: set(range(6))
    if name == "raises_before_joining" and os.environ.get("PMI_RANK") == "1":
        raise FileNotFoundError("no data")
    if name == "exits_before_joining" and os.environ.get("PMI_RANK") == "1":
        sys.exit()
    if name == "stalls_before_joining":
        world._LEAST_START_SECONDS = 0
        time.sleep(600 * int(os.environ["PMI_RANK"]))
    dist.init_process_group(timeout=datetime.timedelta(seconds=0.2 if "stalls" in name else 200))
    globals()[name](dist.get_rank(), dist.get_world_size())
