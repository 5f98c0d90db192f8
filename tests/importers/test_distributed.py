"""Dynamo cuts a DistributedDataParallel model at its buckets, and calls each piece with fakes."""

import copy

import pytest

from support.torch_backend import compiled, torch

nn, distributed = torch.nn, torch.distributed


class Buckets(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(520, 520, bias=False) for _ in range(3))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).relu_()
        return x


@pytest.fixture
def _one_process():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.slow
@pytest.mark.usefixtures("_one_process")
def test_a_model_of_several_buckets_trains_as_in_eager():
    model, x = Buckets(), torch.randn(2, 520)
    eager = copy.deepcopy(model)
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    with parallel.no_sync():  # a fake group cannot add
        compiled(parallel)(x).sum().backward()
    eager(x).sum().backward()
    torch.testing.assert_close(*([x.grad for x in m.parameters()] for m in (model, eager)))
