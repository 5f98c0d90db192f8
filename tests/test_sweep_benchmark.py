"""The sweep covers every public op, and its checks can fail. Nothing here reads a real time."""

import inspect
import itertools
from pathlib import Path

import pytest
import torch

import aakaar
from aakaar.nn import functional

NOT_TIMED = {
    "it asks about a tensor, and computes nothing": """
        broadcast_shapes device dim dtype element_size grad_fn is_contiguous is_cpu is_cuda is_leaf
        is_floating_point is_tensor nbytes ndim ndimension nelement numel requires_grad shape size
        storage_offset stride""",
    "it brings data in or hands it out": """
        as_tensor cpu cuda from_dlpack from_numpy gpu item load new new_tensor numpy save to_device
        to_numpy tolist""",
    "it belongs to autograd": "backward data detach_ grad requires_grad_ retain_grad",
    "PyTorch has none to compare with": "cross_entropy_from_probs scan zero_grad_all",
    "it runs, inspects or configures programs": """
        are_deterministic_algorithms_enabled compile explain get_default_dtype get_num_threads
        get_rng_state inference_mode initial_seed is_grad_enabled jit manual_seed options profile
        realize seed set_default_dtype set_float32_matmul_precision set_num_threads set_rng_state
        set_tf32 stats synchronize use_deterministic_algorithms""",
    "it belongs to the kernel language": """
        clear_kernel_cache execute_kernel kernel list_available_functions register_kernel_from_code
        register_kernel_from_file reload_kernels unregister_kernel""",
}
LAYERS_WITHOUT_A_FUNCTION = """
    GRU GRUCell LSTM LSTMCell MultiheadAttention RNN RNNCell Transformer TransformerDecoderLayer
    TransformerEncoderLayer"""


@pytest.fixture(autouse=True)
def _benchmarks_can_be_imported(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")


def test_every_public_op_is_in_a_row():
    from every_op import calls

    modules = aakaar, aakaar.linalg, functional
    members = ((name, getattr(module, name)) for module in modules for name in module.__all__)
    public = {name for name, op in members if callable(op) and not inspect.isclass(op)}
    public |= {name for name in dir(aakaar.Tensor) if not name.startswith("_")}
    public |= set(LAYERS_WITHOUT_A_FUNCTION.split())
    timed = set().union(*map(calls.ops_in, calls.ROWS))
    assert public - timed <= set(" ".join(NOT_TIMED.values()).split())


def test_a_row_is_checked_and_then_timed_in_both_libraries():
    from every_op.trials import Figure, Trials

    assert Trials(itertools.count().__next__).small("x.max(1)") == Figure(theirs=1, ours=1)


@pytest.mark.parametrize("ours", [[1.0, 2.1], [1.0, float("nan")], [1, 2], [[1.0, 2.0]]])
def test_a_wrong_value_type_or_shape_is_a_mismatch(ours):
    from every_op.trials import MismatchError, check

    with pytest.raises(MismatchError):
        check("x.clone()", [aakaar.tensor(ours)], [torch.tensor([1.0, 2.0])])
