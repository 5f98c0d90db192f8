"""Transformations from a captured graph to a plan, one file a pass."""

# These add their ops to the tables of expansions and derivatives.
from aakaar.passes import attention as attention
from aakaar.passes import convolution as convolution
from aakaar.passes import elementary as elementary
from aakaar.passes import sorting as sorting
