"""Utilities. Each is imported when it is first used."""

import typing

from aakaar.frontend.namespaces import publish as _publish

if typing.TYPE_CHECKING:
    from aakaar.utils import data as data
    from aakaar.utils import dlpack as dlpack


_publish(__name__, deferred=["data", "dlpack"])
