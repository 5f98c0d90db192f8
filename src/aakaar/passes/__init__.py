"""Transformations from a captured graph to a plan, one file a pass."""

from aakaar.passes import convolution as convolution  # adds to the tables of expansions and rules
