"""Datasets, and the loader that batches them."""

from aakaar.frontend.namespaces import publish as _publish
from aakaar.utils.data.collate import default_collate as default_collate
from aakaar.utils.data.collate import default_convert as default_convert
from aakaar.utils.data.dataloader import DataLoader as DataLoader
from aakaar.utils.data.dataset import ConcatDataset as ConcatDataset
from aakaar.utils.data.dataset import Dataset as Dataset
from aakaar.utils.data.dataset import IterableDataset as IterableDataset
from aakaar.utils.data.dataset import Subset as Subset
from aakaar.utils.data.dataset import TensorDataset as TensorDataset
from aakaar.utils.data.dataset import random_split as random_split
from aakaar.utils.data.distributed import DistributedSampler as DistributedSampler
from aakaar.utils.data.sampler import BatchSampler as BatchSampler
from aakaar.utils.data.sampler import RandomSampler as RandomSampler
from aakaar.utils.data.sampler import Sampler as Sampler
from aakaar.utils.data.sampler import SequentialSampler as SequentialSampler
from aakaar.utils.data.sampler import SubsetRandomSampler as SubsetRandomSampler
from aakaar.utils.data.sampler import WeightedRandomSampler as WeightedRandomSampler

_publish(__name__)
