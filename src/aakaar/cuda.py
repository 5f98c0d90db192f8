"""NVIDIA GPUs. Nothing touches CUDA until a function here is called or a tensor is put there."""

from collections.abc import Iterable

from aakaar.frontend.core import devices, jit_hooks, realization
from aakaar.frontend.core.devices import Device
from aakaar.frontend.namespaces import publish_definitions
from aakaar.frontend.ops import randomness
from aakaar.frontend.tensor_class import Tensor
from aakaar.runtime import counters, turns

_FIRST = 1  # the number of the device "cuda:0"


def device_count() -> int:
    """How many GPUs can be used. If none, putting a tensor on "cuda" raises the reason."""
    from aakaar.runtime.cuda import gpu

    with turns.lock:
        return gpu.device_count()


def is_available() -> bool:
    """Whether at least one GPU can be used."""
    return device_count() > 0


def get_device_name(device: Device = None) -> str:
    """The model of a GPU, by default the first, as its driver names it."""
    from aakaar.runtime.cuda import gpu

    with turns.lock:
        return gpu.gpu(devices.gpu(device).index or 0).name


def manual_seed(seed: int) -> None:
    """Restart the first GPU's default generator. Seeding needs no GPU, and starts none."""
    randomness.default_generators[_FIRST].manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Restart every GPU's default generator, and leave the CPU's alone."""
    randomness.seed_gpus(seed)


def seed() -> None:
    """Restart the first GPU's default generator from a seed that the system draws."""
    randomness.default_generators[_FIRST].seed()


def seed_all() -> None:
    """Restart every GPU's default generator from one seed that the system draws."""
    manual_seed_all(randomness.default_generators[_FIRST].seed())


def _generator(device: Device) -> randomness.Generator:
    return randomness.default_generators[devices.resolve(devices.gpu(device))]


def initial_seed() -> int:
    """The seed that the first GPU's default generator last started from."""
    return _generator(None).initial_seed()


def get_rng_state(device: Device = "cuda") -> Tensor:
    """The state of a GPU's default generator, as bytes on the CPU."""
    return _generator(device).get_state()


def set_rng_state(new_state: Tensor, device: Device = "cuda") -> None:
    """Go on from where a GPU's generator was when `get_rng_state` gave `new_state`."""
    _generator(device)._restore("set_rng_state", new_state)


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state` of each GPU, in order."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """`set_rng_state` of each GPU, in order."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def empty_cache() -> None:
    """Give memory that no tensor uses back to the driver."""
    jit_hooks.cannot_be_replayed("it calls empty_cache")
    with turns.lock:
        turns.confirm_all()
        for gpu in counters.gpus:
            gpu.empty_cache()


def synchronize(device: Device = None) -> None:
    """As `aakaar.synchronize`, which waits for every GPU and so for this one."""
    devices.gpu(device)
    realization.synchronize()


publish_definitions(__name__)
