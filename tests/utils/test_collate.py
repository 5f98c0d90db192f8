"""The types that collation gives, of containers and of elements."""

from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Mapping, MutableMapping, Sequence
from types import MappingProxyType

import numpy as np
import pytest

from aakaar.utils.data import default_collate, default_convert
from support.reference import dtype_of


class Record(MutableMapping):
    """It has no `__copy__`, so a shallow copy shares its fields."""

    def __init__(self, fields):
        self.fields, self.source = dict(fields), "camera"

    def __getitem__(self, key):
        return self.fields[key]

    def __setitem__(self, key, value):
        self.fields[key] = value

    def __delitem__(self, key):
        del self.fields[key]

    def __iter__(self):
        return iter(self.fields)

    def __len__(self):
        return len(self.fields)


class Row(list):
    pass


def described(value):
    if hasattr(value, "is_leaf"):
        return dtype_of(value), value.tolist()
    if isinstance(value, Mapping):
        return type(value), {key: described(x) for key, x in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return type(value), [described(x) for x in value]
    return value


MAPPINGS = [dict, OrderedDict, UserDict, ChainMap, MappingProxyType, Record]
CONTAINERS = [
    *(lambda n, kind=kind: kind({"x": np.int16(n), "name": "a"}) for kind in MAPPINGS),
    *(lambda n, kind=kind: kind([np.int16(n), 0.5]) for kind in (list, Row, UserList, deque)),
    lambda n: defaultdict(list, x=np.int16(n)),
    lambda n: range(n, n + 2),
]


@pytest.mark.parametrize("sample", CONTAINERS, ids=lambda sample: type(sample(0)).__name__)
def test_a_container_gives_the_type_that_it_gives_in_pytorch(torch, sample):
    theirs, samples = torch.utils.data, [sample(1), sample(2)]
    expected = theirs.default_collate([sample(1), sample(2)]), theirs.default_convert(sample(1))
    found = default_collate(samples), default_convert(samples[0])
    assert described(found) == described(expected)
    assert described(samples) == described([sample(1), sample(2)])


def test_a_container_keeps_its_attributes():
    assert default_collate([Record({"x": 1})]).source == "camera"
    assert default_collate([defaultdict(list, x=1)])["missing"] == []
    assert default_collate([deque([1], 3)]).maxlen == 3


def test_counts_are_batched_and_not_added_to_the_first():
    batch = default_collate([Counter(a=1), Counter(a=5)])
    assert described(batch) == (Counter, {"a": ("int64", [1, 5])})
    assert described(default_convert(Counter(a=1))) == (Counter, {"a": 1})


@pytest.mark.parametrize(
    "batch",
    [
        [1, 2.5],
        [2.5, 1],
        [True, 2],
        [np.float16(1), np.float16(2)],
        [np.float32(1), 2.5],
        [np.int64(1), np.float32(2)],
        [np.int8(1), np.uint8(200)],
        [1, np.float64(2)],
        [np.bool_(True), np.bool_(False)],
        [np.ones(2, "float32"), np.ones(2, "int64")],
        [np.ones(2, "float16"), [1, 2]],
    ],
    ids=repr,
)
def test_numbers_promote_as_in_pytorch(torch, batch):
    assert described(default_collate(batch)) == described(torch.utils.data.default_collate(batch))


@pytest.mark.parametrize("array", [np.array(["a"]), np.array([1], object)])
def test_an_array_that_holds_no_numbers_is_refused(array):
    assert default_convert(array) is array
    with pytest.raises(TypeError, match="default_collate: cannot batch arrays of"):
        default_collate([array])
