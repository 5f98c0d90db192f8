"""What `torch.compile(..., options=...)` may say."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class BackendOptions(NamedTuple):
    freeze: bool = False  # keep what is made from weights, such as packed and folded ones
    eager_random: bool = False  # PyTorch draws dropout's masks, so they are eager's

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> BackendOptions:
        for name, value in given.items():
            if name not in cls._fields:
                choices = ", ".join(cls._fields)
                raise ValueError(f"aakaar has no option {name!r}; choose from {choices}")
            if not isinstance(value, bool):
                raise TypeError(f"aakaar's option {name!r} must be True or False, not {value!r}")
        return cls(**{name: bool(value) for name, value in given.items()})
