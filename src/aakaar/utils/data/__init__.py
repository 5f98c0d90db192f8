"""Datasets, and the loader that batches them."""

from aakaar.utils.data.datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from aakaar.utils.data.distributed import DistributedSampler
from aakaar.utils.data.loader import DataLoader, default_collate

__all__ = [
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "Subset",
    "TensorDataset",
    "default_collate",
    "random_split",
]
