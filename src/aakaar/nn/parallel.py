"""Train copies of one model on several ranks, each with its own share of the data."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from aakaar.distributed import buckets, membership
from aakaar.frontend.core import arguments, devices
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.history import End, mode
from aakaar.frontend.namespaces import publish_definitions
from aakaar.frontend.transforms import backpropagation
from aakaar.nn.module import Module
from aakaar.runtime.signals import scope

_NAME = "DistributedDataParallel"


class DistributedDataParallel(Module):
    """Starts every rank from the state of rank 0, and averages the gradients in `backward()`.

    Unused parameters are always allowed, so `find_unused_parameters` has nothing to turn on.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device = None,
        *,
        broadcast_buffers: bool = True,
        process_group: None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
    ) -> None:
        super().__init__()
        arguments.refuse(_NAME, process_group=process_group)
        world = membership.current(_NAME)
        if not isinstance(module, Module):
            raise TypeError(f"{_NAME}: expected a Module, not {type(module).__name__}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires grad")
        named = [*(device_ids or ()), *([] if output_device is None else [output_device])]
        for wanted in map(devices.resolve, named):
            if strays := [p for p in module.parameters() if p._device != wanted]:
                raise devices.mismatch(_NAME, wanted, strays[0]._device)
        if bucket_cap_mb is not None and not arguments.number(_NAME, bucket_cap_mb) > 0:
            raise ValueError(f"{_NAME}: bucket_cap_mb must be positive, not {bucket_cap_mb}")
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self.bucket_bytes_cap = (bucket_cap_mb or 25) * 2**20
        self.require_backward_grad_sync = True
        self._averages = False  # what the latest forward pass asked for
        state = [*module.parameters(), *(module.buffers() if broadcast_buffers else ())]
        buckets.broadcast_all(_NAME, world, state, self.bucket_bytes_cap)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the module. Outside `no_sync`, the next `backward()` averages its gradients."""
        if mode.enabled:
            self._averages = self.require_backward_grad_sync
            backpropagation.observers[self] = DistributedDataParallel._after_backward
        return self.module(*args, **kwargs)

    @scope
    def no_sync(self) -> Iterator[None]:
        """Let gradients add up on each rank. The first pass after the block averages the total."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def _after_backward(self, reached: Collection[End]) -> None:
        if not (self._averages or self.require_backward_grad_sync):
            return
        parameters = [p for p in self.module.parameters() if p.requires_grad]
        if any(parameter._history in reached for parameter in parameters):
            world = membership.current(_NAME)
            buckets.average_gradients(_NAME, world, parameters, self.bucket_bytes_cap)
            if self.broadcast_buffers and (buffers := list(self.module.buffers())):
                buckets.broadcast_all(_NAME, world, buffers, self.bucket_bytes_cap)


publish_definitions(__name__)
