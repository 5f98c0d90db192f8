"""Ordinary PyTorch programs that a lazy compiler could make very slow.

- kit: what they are all written with, so that both libraries get the same numbers
- changing: graphs that do not repeat
- piecemeal: loops, orders, single elements, and state beside `jit`
- numerous: many tensors, layers or steps, each at a count that can be scaled
"""

from ordinary import changing, numerous, piecemeal
from ordinary.kit import HABITS

__all__ = ["HABITS", "changing", "numerous", "piecemeal"]
