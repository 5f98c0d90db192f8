"""What a subclass of a dataset, a sampler or a loader overrides is called."""

import pytest

import aakaar
from aakaar.utils import data
from aakaar.utils.data import DataLoader, Subset, TensorDataset


def rows():
    return aakaar.arange(6)


def batches(dataset, **options):
    return [x.tolist() for (x,) in DataLoader(dataset, 2, **options)]


class Summed(TensorDataset):
    """Each sample of a batch is the sum of its indices."""

    def __getitems__(self, indices):
        return [(aakaar.tensor(sum(indices)),)] * len(indices)


class Negated(Subset):
    def __getitem__(self, index):
        return (-super().__getitem__(index)[0],)


class Reversed(Subset):
    def __getitems__(self, indices):
        return super().__getitems__(indices)[::-1]


def _with_own_method():
    dataset = TensorDataset(rows())
    dataset.__getitems__ = Summed(rows()).__getitems__
    return Subset(dataset, [2, 3])


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (lambda: Summed(rows()), [[1, 1], [5, 5], [9, 9]]),
        (lambda: Subset(Subset(Summed(rows()), [5, 4, 3]), [0, 2]), [[8, 8]]),
        (lambda: Subset(Negated(TensorDataset(rows()), [5, 4]), [1, 0]), [[-4, -5]]),
        (lambda: Reversed(TensorDataset(rows()), [1, 2]), [[2, 1]]),
        (lambda: Reversed(Summed(rows()), [1, 2]), [[3, 3]]),
        (lambda: data.ConcatDataset([Summed(rows()[:2])]), [[0, 1]]),
        (_with_own_method, [[5, 5]]),
    ],
)
def test_a_batch_comes_from_getitems_wherever_it_is_defined(dataset, expected):
    assert batches(dataset()) == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_ask_for_whole_batches_too():
    assert batches(Subset(Summed(rows()), [1, 2, 3, 4]), num_workers=1) == [[3, 3], [7, 7]]


def test_single_samples_do_not_come_from_getitems():
    assert [x.item() for (x,) in DataLoader(Summed(rows()[3:]), None)] == [3, 4, 5]


def test_edits_to_a_loaders_own_samplers_last():
    loader = DataLoader(range(6), 2, shuffle=True)
    loader.batch_sampler.batch_size = 3
    loader.sampler.generator = generator = aakaar.Generator()
    first = [batch.tolist() for batch in loader]
    generator.manual_seed(0)
    assert len(first) == len(loader) == 2
    assert [batch.tolist() for batch in loader] == first
    loader.batch_size = 6
    assert len(loader) == 1


def _own_loaders(data):
    class Tagged(data.DataLoader):
        def _get_iterator(self):
            return ("tag" for _ in super()._get_iterator())

    class Backwards(data.DataLoader):
        @property
        def _index_sampler(self):
            return list(super()._index_sampler)[:0:-1]

    class Short(data.SequentialSampler):
        def __len__(self):
            return 1

    class Halved(data.ConcatDataset):
        @staticmethod
        def cumsum(sequence):
            return [n // 2 for n in data.ConcatDataset.cumsum(sequence)]

    padded = data.DistributedSampler(range(5), 2, 1, shuffle=False)
    padded.num_samples, padded.total_size = 4, 8
    return [
        list(Tagged(range(4), 2)),
        list(Backwards(range(6), 2, collate_fn=list)),
        list(Short(range(3))),
        list(data.DataLoader(Halved([range(4), range(10, 14)]), None)),
        (list(padded), len(padded), isinstance(padded, data.Sampler)),
    ]


def test_loaders_and_samplers_call_what_pytorchs_do(torch):
    assert _own_loaders(data) == _own_loaders(torch.utils.data)
