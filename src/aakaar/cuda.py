"""Questions about NVIDIA GPUs. There is no CUDA back end yet, so none can be used."""


def device_count() -> int:
    """How many GPUs tensors can be put on."""
    return 0


def is_available() -> bool:
    return device_count() > 0
