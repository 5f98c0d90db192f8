"""Datasets and the loader."""

import os
import random
from collections import namedtuple

import numpy as np
import pytest

import aakaar
from aakaar.utils import data
from aakaar.utils.data import DataLoader, IterableDataset, Subset, TensorDataset, random_split
from support.reference import assert_equal, counting, make

Pair = namedtuple("Pair", "left right")


def numbered(count=10):
    return TensorDataset(make(counting(count, 2)), make(range(count), "int64"))


def labels(loader):
    return [y.tolist() for _, y in loader]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
        ({"batch_size": 2, "sampler": [4, -2, 0]}, [[4, 3], [0]]),
        ({"batch_sampler": [[1], [3, 2]]}, [[1], [3, 2]]),
        ({"batch_size": 3, "collate_fn": lambda rows: rows[-1]}, [2, 4]),
    ],
)
def test_batches_and_their_count(options, expected):
    loader = DataLoader(numbered(5), **options)
    assert (labels(loader), len(loader)) == (expected, len(expected))


def test_shuffling_follows_the_seed_and_keeps_rows_together():
    loader = DataLoader(numbered(40), batch_size=40, shuffle=True)
    aakaar.manual_seed(3)
    [(x, y)], [second] = list(loader), labels(loader)
    assert_equal(x, counting(40, 2)[y.numpy()])
    assert sorted(second) == list(range(40)) != y.tolist() != second
    aakaar.manual_seed(3)
    assert labels(loader) == [y.tolist()]


def check_one_gather():
    def kernels(batch_size):
        dataset = Subset(Subset(numbered(100), range(99, 0, -1)), range(1, 90))
        x, _ = next(iter(DataLoader(dataset, batch_size)))
        before = aakaar.stats().kernels_run
        assert_equal(x, counting(100, 2)[98 : 98 - batch_size : -1])
        return aakaar.stats().kernels_run - before

    assert kernels(64) <= 2  # the gather, and the check of its positions


def test_a_batch_of_a_tensor_dataset_is_one_gather():
    check_one_gather()


@pytest.mark.gpu
def test_a_batch_on_a_gpu_is_one_gather():
    check_one_gather()


def test_a_subclass_that_changes_its_samples_is_obeyed():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return tuple(x * 2 for x in super().__getitem__(index))

    assert labels(DataLoader(Subset(Doubled(*numbered().tensors), [1, 4]), 2)) == [[2, 8]]


def test_both_halves_of_a_maximum_are_collated():
    x = aakaar.tensor([[1.0, 2.0], [4.0, 3.0]])
    values, indices = data.default_collate([x.max(1), x.max(0)])
    assert (values.tolist(), indices.tolist()) == ([[2, 4], [4, 3]], [[1, 0], [1, 1]])


def test_samples_are_collated_as_pytorch_does(torch):
    def plain(value):
        if hasattr(value, "dtype"):
            return str(value.dtype).rpartition(".")[2], value.tolist()
        if isinstance(value, dict):
            return {key: plain(x) for key, x in value.items()}
        return (type(value), *map(plain, value)) if isinstance(value, list | tuple) else value

    samples = [
        {"a": np.full(2, n, "int16"), "b": (n / 3, "text", n), "c": Pair(n > 0, np.float32(n))}
        for n in range(3)
    ]
    for size in (2, None):
        expected = list(torch.utils.data.DataLoader(samples, size))
        assert plain(list(DataLoader(samples, size))) == plain(expected)


def test_a_stream_is_batched():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(5))

    assert [x.tolist() for x in DataLoader(Stream(), 2)] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize(("lengths", "counts"), [([7, 3], [7, 3]), ([0.25, 0.25, 0.5], [3, 2, 5])])
def test_a_random_split_uses_each_sample_once(lengths, counts):
    aakaar.manual_seed(0)
    parts = random_split(numbered(), lengths)
    found = [sample[1].item() for part in parts for sample in part]
    assert [len(part) for part in parts] == counts
    assert sorted(found) == list(range(10)) != found


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: DataLoader(IterableDataset(), num_workers=2), NotImplementedError, "num_workers"),
        (lambda: DataLoader([1], num_workers=-1), ValueError, "num_workers"),
        (lambda: DataLoader([1], batch_size=0), ValueError, "batch_size"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), ValueError, "sampler"),
        (lambda: list(DataLoader(numbered(), sampler=[10])), IndexError, "index 10"),
        (lambda: list(DataLoader([[1], [1, 2]], 2)), RuntimeError, "lengths differ"),
        (lambda: random_split(numbered(), [4, 4]), ValueError, "add up to 10"),
        (lambda: TensorDataset(make([1]), make([1, 2])), ValueError, "rows"),
    ],
)
def test_misuse_is_refused_by_name(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.cpu_only
@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_of_joined_datasets_are_pytorchs(torch, drop_last):
    def batches(module):
        joined = module.ConcatDataset([range(3), [], range(10, 14)])
        order = module.BatchSampler(module.SequentialSampler(joined), 3, drop_last)
        loader = module.DataLoader(joined, batch_sampler=order)
        return len(loader), [batch.tolist() for batch in loader], joined[-5]

    assert batches(data) == batches(torch.utils.data)


@pytest.mark.cpu_only
def test_random_samplers_draw_only_what_they_may():
    aakaar.manual_seed(0)
    order = list(data.RandomSampler(range(4), num_samples=10))
    assert len(order) == 10 and sorted(order[:4]) == sorted(order[4:8]) == [0, 1, 2, 3]
    assert set(data.RandomSampler(range(3), replacement=True, num_samples=60)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([7, 2, 5])) == [2, 5, 7]
    weighted = list(data.WeightedRandomSampler([0, 1, 9], 1000))
    assert weighted.count(0) == 0 and 60 < weighted.count(1) < 140


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_loader_has_pytorchs_samplers(torch, shuffle):
    def counts(module):
        loader = module.DataLoader(range(5), 2, shuffle)
        return type(loader.sampler).__name__, len(loader.sampler), len(loader.batch_sampler)

    assert counts(data) == counts(torch.utils.data)


def test_a_loader_follows_changes_to_its_settings():
    loader = DataLoader(numbered(3), shuffle=True)
    loader.dataset, loader.batch_size, loader.shuffle = numbered(5), 4, False
    assert labels(loader) == [[0, 1, 2, 3], [4]]


class Augmented(data.Dataset):
    def __getitem__(self, index):
        if index == 99:
            raise KeyError("no such photo")
        draws = [random.random(), np.random.rand(), aakaar.rand(()).item()]
        return aakaar.tensor([index]) * 2, np.array(draws), os.getpid()

    def __len__(self):
        return 11


forks = pytest.mark.filterwarnings("ignore:.*fork")


@forks
def test_workers_keep_the_order_and_draw_numbers_of_their_own():
    def epoch():
        batches = list(DataLoader(Augmented(), 2, num_workers=2, pin_memory=True))
        return [aakaar.cat(field).flatten().tolist() for field in zip(*batches, strict=True)]

    aakaar.manual_seed(0)
    (values, draws, makers), (_, later, _) = epoch(), epoch()
    assert values == list(range(0, 22, 2))
    assert len(set(makers) - {os.getpid()}) == 2
    assert len(set(draws + later)) == 66
    aakaar.manual_seed(0)
    assert epoch()[1] == draws


@forks
def test_persistent_workers_outlast_an_abandoned_pass_and_an_error():
    order = [3, 4, 5]
    loader = DataLoader(Augmented(), None, sampler=order, num_workers=1, persistent_workers=True)
    first = next(iter(loader))
    order.append(99)
    with pytest.raises(KeyError, match="no such photo"):
        list(loader)
    order.pop()
    assert [(x.item(), maker) for x, _, maker in loader] == [(n, first[2]) for n in (6, 8, 10)]


def test_a_pass_draws_its_order_when_it_is_begun():
    loader = DataLoader(numbered(), 4, shuffle=True)
    aakaar.manual_seed(0)
    expected = labels(loader)
    aakaar.manual_seed(0)
    batches = iter(loader)
    aakaar.rand(3)
    assert labels(batches) == expected


@forks
def test_a_run_with_persistent_workers_resumes_in_the_same_order():
    def loader():
        return DataLoader(list(range(12)), 12, True, num_workers=1, persistent_workers=True)

    def epochs(batches, count):
        return [batch.tolist() for _ in range(count) for batch in batches]

    epochs(first := loader(), 1)
    state = aakaar.get_rng_state()
    expected = epochs(first, 2)
    aakaar.set_rng_state(state)
    assert epochs(loader(), 2) == expected


class CorruptError(Exception):
    def __init__(self, path, offset):
        super().__init__(f"{path} at {offset}")


class Corrupt(Augmented):
    def __getitem__(self, index):
        raise CorruptError("cat.png", 7)


@forks
def test_a_workers_error_that_cannot_be_pickled_keeps_its_message():
    with pytest.raises(RuntimeError, match=r"CorruptError\('cat.png at 7'\)"):
        list(DataLoader(Corrupt(), num_workers=1))


@forks
def test_a_row_from_a_worker_has_a_storage_no_larger_than_itself():
    table = make([[1, 2, 3], [4, 5, 6]])
    rows = list(DataLoader([table[1], table[1, ::-1]], None, num_workers=1))
    assert [(x.tolist(), x.storage_offset()) for x in rows] == [([4, 5, 6], 0), ([6, 5, 4], 2)]


class Shifted:
    """A batch whose targets are its inputs, one place on."""

    def __init__(self, rows):
        tokens = aakaar.stack(rows)[1:]
        self.views = {"x": tokens[:, :-1], "y": tokens[:, 1:], "wide": tokens[1].expand(2, -1)}
        self.copy = tokens.clone()


@forks
def test_views_of_one_batch_still_alias_when_a_worker_sends_them():
    rows = list(make(range(18)).reshape(6, 3))
    found = []
    for workers in (0, 1):
        batches = list(DataLoader(rows, 3, num_workers=workers, collate_fn=Shifted))
        batches[1].views["x"][:, 1] = -1
        found.append(
            [(x.tolist(), x.stride()) for b in batches for x in (*b.views.values(), b.copy)]
        )
    assert found[0] == found[1]
    assert found[1][5][0] == [[-1, 14], [-1, 17]]


@forks
def test_a_worker_cannot_send_a_tensor_that_has_history():
    rows = [make([1], requires_grad=True)]
    assert next(iter(DataLoader(rows, None, num_workers=1))).requires_grad
    with pytest.raises(RuntimeError, match="gradients cannot pass between processes"):
        list(DataLoader(rows, num_workers=1))


def outcomes(loader, count):
    """What each of several calls of `next` gives, for a loop that skips bad batches."""
    batches, found = iter(loader), []
    for _ in range(count):
        try:
            found.append(next(batches, None))
        except ZeroDivisionError:
            found.append("bad")
    return found


class Quotients(IterableDataset):
    divisors = (1, 0, 2, 3)

    def __iter__(self):
        return map((6).__floordiv__, self.divisors)


@forks
@pytest.mark.parametrize("workers", [0, 2])
def test_a_pass_goes_on_after_a_bad_batch(workers):
    loader = DataLoader([1, 0, 2, 3], None, num_workers=workers, collate_fn=(6).__floordiv__)
    assert outcomes(loader, 5) == [6, "bad", 3, 2, None]


def test_a_stream_goes_on_after_a_bad_sample():
    assert outcomes(DataLoader(Quotients(), 1, collate_fn=list), 5) == [[6], "bad", [3], [2], None]


@forks
def test_workers_and_streams_take_the_dataset_as_it_is_when_the_pass_begins():
    numbers, stream = [1, 2], Quotients()
    stream.divisors = (1, 2)
    passes = iter(DataLoader(numbers, 2, num_workers=1)), iter(DataLoader(stream, 2))
    numbers[0], stream.divisors = 9, (3, 3)
    assert [next(batches).tolist() for batches in passes] == [[1, 2], [6, 3]]


class Refill:
    def __init__(self, dataset):
        self.dataset = dataset

    def __call__(self, worker):
        self.dataset.tensors = (aakaar.full((4,), 10 + worker),)


@forks
def test_a_tensor_datasets_workers_are_started_if_there_is_a_function_to_prepare_them():
    dataset = TensorDataset(aakaar.arange(4))
    loader = DataLoader(dataset, 2, num_workers=2, worker_init_fn=Refill(dataset))
    assert [x.tolist() for (x,) in loader] == [[10, 10], [11, 11]]
