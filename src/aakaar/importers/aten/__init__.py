"""One lowering for each ATen op that we compile. Importing a topic adds its own to the table."""

from aakaar.importers.aten import activations as activations
from aakaar.importers.aten import attention as attention
from aakaar.importers.aten import convolution as convolution
from aakaar.importers.aten import creation as creation
from aakaar.importers.aten import dropout as dropout
from aakaar.importers.aten import indexing as indexing
from aakaar.importers.aten import joining as joining
from aakaar.importers.aten import logic as logic
from aakaar.importers.aten import losses as losses
from aakaar.importers.aten import normalization as normalization
from aakaar.importers.aten import pointwise as pointwise
from aakaar.importers.aten import pooling as pooling
from aakaar.importers.aten import products as products
from aakaar.importers.aten import reductions as reductions
from aakaar.importers.aten import resizing as resizing
from aakaar.importers.aten import sorting as sorting
from aakaar.importers.aten import views as views
from aakaar.importers.aten.registry import Call, Unsupported, lowering

__all__ = ["Call", "Unsupported", "lowering"]
