"""A lazy tensor compiler with PyTorch's API."""

__version__ = "0.1.0"
