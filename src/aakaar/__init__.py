"""A lazy tensor compiler with PyTorch's API."""

import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from aakaar import _startup as _startup
from aakaar import cuda as cuda
from aakaar import former_paths as _former_paths
from aakaar import language as language
from aakaar import linalg as linalg
from aakaar import nn as nn
from aakaar import optim as optim
from aakaar import utils as utils
from aakaar.checkpoint import load as load
from aakaar.checkpoint import save as save
from aakaar.compiler.settings import get_num_threads as get_num_threads
from aakaar.compiler.settings import set_num_threads as set_num_threads
from aakaar.frontend import namespaces as _namespaces
from aakaar.frontend import tensor_class as _tensor_class
from aakaar.frontend.core.default_type import get_default_dtype as get_default_dtype
from aakaar.frontend.core.default_type import set_default_dtype as set_default_dtype
from aakaar.frontend.core.determinism import (
    are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled,
)
from aakaar.frontend.core.determinism import (
    use_deterministic_algorithms as use_deterministic_algorithms,
)
from aakaar.frontend.core.devices import device as device
from aakaar.frontend.core.history import enable_grad as enable_grad
from aakaar.frontend.core.history import inference_mode as inference_mode
from aakaar.frontend.core.history import is_grad_enabled as is_grad_enabled
from aakaar.frontend.core.history import no_grad as no_grad
from aakaar.frontend.core.history import set_grad_enabled as set_grad_enabled
from aakaar.frontend.core.limits import finfo as finfo
from aakaar.frontend.core.limits import iinfo as iinfo
from aakaar.frontend.core.realization import realize as realize
from aakaar.frontend.core.realization import synchronize as synchronize
from aakaar.frontend.core.scopes import options as options
from aakaar.frontend.core.sizes import Size as Size
from aakaar.frontend.core.views import detach as detach
from aakaar.frontend.interop.exchange import from_dlpack as from_dlpack
from aakaar.frontend.ops import copying as _copying
from aakaar.frontend.ops import sorting as _sorting
from aakaar.frontend.ops import statistics as _statistics
from aakaar.frontend.ops.arithmetic import *
from aakaar.frontend.ops.constructors import *
from aakaar.frontend.ops.contractions import *
from aakaar.frontend.ops.creation import *
from aakaar.frontend.ops.dynamic_shape import *
from aakaar.frontend.ops.einsums import *
from aakaar.frontend.ops.formulas import *
from aakaar.frontend.ops.functions import *
from aakaar.frontend.ops.indexing import *
from aakaar.frontend.ops.joining import *
from aakaar.frontend.ops.logic import *
from aakaar.frontend.ops.patterns import *
from aakaar.frontend.ops.products import *
from aakaar.frontend.ops.queries import *
from aakaar.frontend.ops.randomness import *
from aakaar.frontend.ops.reductions import *
from aakaar.frontend.ops.sampling import *
from aakaar.frontend.ops.scans import *
from aakaar.frontend.ops.scattering import *
from aakaar.frontend.ops.shapes import *
from aakaar.frontend.ops.sorting import *
from aakaar.frontend.ops.splitting import *
from aakaar.frontend.ops.statistics import *
from aakaar.frontend.tensor_class import Tensor as Tensor
from aakaar.inspection import profile as profile
from aakaar.inspection.report import explain as explain
from aakaar.ir import dtypes as _dtypes
from aakaar.language.registry import clear_kernel_cache as clear_kernel_cache
from aakaar.language.registry import execute_kernel as execute_kernel
from aakaar.language.registry import kernel as kernel
from aakaar.language.registry import list_available_functions as list_available_functions
from aakaar.language.registry import register_kernel_from_code as register_kernel_from_code
from aakaar.language.registry import register_kernel_from_file as register_kernel_from_file
from aakaar.language.registry import reload_kernels as reload_kernels
from aakaar.language.registry import unregister_kernel as unregister_kernel
from aakaar.nn.losses import cross_entropy_from_probs as cross_entropy_from_probs
from aakaar.nn.similarity import cosine_similarity as cosine_similarity
from aakaar.optim.optimizer import zero_grad_all as zero_grad_all
from aakaar.replay.jitted import jit as jit
from aakaar.replay.porting import compile as compile
from aakaar.runtime import counters as _counters
from aakaar.runtime.counters import stats as stats

if _typing.TYPE_CHECKING:
    from aakaar import accelerator as accelerator
    from aakaar import autograd as autograd
    from aakaar import backends as backends
    from aakaar import distributed as distributed
    from aakaar import distributions as distributions
    from aakaar import func as func
    from aakaar.func import grad as grad
    from aakaar.func import jvp as jvp
    from aakaar.func import scan as scan
    from aakaar.func import value_and_grad as value_and_grad
    from aakaar.func import vmap as vmap

__version__ = "0.1.0"

dtype = _dtypes.DType
bool, uint8, int8, bfloat16 = _dtypes.bool_, _dtypes.uint8, _dtypes.int8, _dtypes.bfloat16
short, int, long = int16, int32, int64 = _dtypes.int16, _dtypes.int32, _dtypes.int64
half, float, double = float16, float32, float64 = _dtypes.float16, _dtypes.float32, _dtypes.float64

_namespaces.publish(
    __name__,
    *("cuda", "language", "linalg", "nn", "optim", "utils"),
    deferred=(
        *("accelerator", "autograd", "backends", "distributed", "distributions", "func"),
        *("func.grad", "func.jvp", "func.scan", "func.value_and_grad", "func.vmap"),
    ),
    _Extremes=_tensor_class.Extremes,
    _Range=_statistics.Range,
    _Selection=_sorting.Selection,
    _Stats=_counters.Stats,
    _named_dtype=_dtypes.named,
    _rebuild_tensor=_copying.unpickled,
)
_tensor_class.publish_methods()
_former_paths.restore()
