"""DLPack under the names that PyTorch gives it."""

from aakaar.frontend.interop.exchange import from_dlpack as from_dlpack
from aakaar.frontend.interop.exchange import to_dlpack as to_dlpack
from aakaar.frontend.namespaces import publish as _publish

_publish(__name__)
