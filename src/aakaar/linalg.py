"""Linear algebra."""

from aakaar.frontend.namespaces import publish as _publish
from aakaar.frontend.ops.norms import norm as norm
from aakaar.frontend.ops.norms import vector_norm as vector_norm

_publish(__name__)
