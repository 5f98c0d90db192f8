"""Every public op is in some template, or is excused here."""

import ast
import inspect
import random
import re

import pytest

import aakaar
from aakaar.nn import functional
from random_programs import families
from random_programs.catalog import DRAWS, OPS
from random_programs.layers import LAYERS

EXCUSED = {
    "its values are undefined": "empty new",
    "it gives a Python value, so nothing can follow it": """
        allclose equal item tolist numpy to_numpy __bool__ __int__ __float__ __index__ __contains__
        __len__ __iter__ __repr__ __format__ __array_priority__""",
    "it asks about a tensor, and computes nothing": """
        dim ndimension nelement numel size element_size stride storage_offset is_contiguous is_cuda
        is_leaf is_tensor requires_grad grad_fn device broadcast_shapes is_cpu
        is_floating_point nbytes""",
    "it brings data in or hands it out, as `tensor` and `read` do": """
        new_tensor __cuda_array_interface__ __rmatmul__""",
    "sharing.py writes it without a template": """
        as_tensor from_numpy from_dlpack __array__ __dlpack__ __dlpack_device__ save load""",
    "it moves to a GPU, which test_on_gpu.py covers": "cuda gpu",
    "PyTorch has none to compare with": """
        cross_entropy_from_probs leaky_relu scan value_and_grad zero_grad_all""",
    "it is a base class, or serves one": "Optimizer LRScheduler stack_module_state",
    "it runs, inspects or configures programs": """
        realize synchronize jit compile explain profile stats options inference_mode is_grad_enabled
        manual_seed get_rng_state set_rng_state get_num_threads set_num_threads get_default_dtype
        seed initial_seed set_default_dtype set_tf32 set_float32_matmul_precision
        use_deterministic_algorithms are_deterministic_algorithms_enabled""",
    "it belongs to the kernel language, which has a fuzzer of its own": """
        kernel execute_kernel list_available_functions register_kernel_from_code reload_kernels
        register_kernel_from_file unregister_kernel clear_kernel_cache""",
}
OPERATORS = {"Mult": "mul", "Div": "truediv", "MatMult": "matmul", "USub": "neg", "UAdd": "pos"}
OPERATORS |= {"NotEq": "ne", "LtE": "le", "GtE": "ge", "BitAnd": "and", "BitOr": "or"}
OPERATORS |= {"BitXor": "xor"}
MODULES = {"t": aakaar, "F": functional, "linalg": aakaar.linalg, "func": aakaar.func}
MODULES |= {"optim": aakaar.optim, "lr_scheduler": aakaar.optim.lr_scheduler}


def public_ops():
    """By owner and name. Aliases, and a function and its method, are one object."""
    ops = {
        (owner, name): getattr(module, name)
        for owner, module in MODULES.items()
        for name in module.__all__
    }
    ops = {key: op for key, op in ops.items() if callable(op)}
    ops = {key: op for key, op in ops.items() if not (key[0] == "t" and inspect.isclass(op))}
    for name in dir(aakaar.Tensor):
        op = inspect.getattr_static(aakaar.Tensor, name)
        is_ours = inspect.isfunction(op) or isinstance(op, property)
        if is_ours and not re.match(r"_[^_]|__(init|del|.*copy|reduce.*|.etstate)__", name):
            ops["x", name] = op
    return ops


def names_used(template):
    text = re.sub(r"\{(\w+)\}", lambda m: "2" if m[1] == "k" else m[1], template)
    for node in ast.walk(ast.parse(text.replace("$[]", "x").replace("$", "x"))):
        match node:
            case ast.Attribute(value, name):
                owner = ast.unparse(value).rpartition(".")[2]
                yield owner if owner in MODULES else "x", name
            case ast.Subscript(ctx=context):
                yield "x", "__setitem__" if isinstance(context, ast.Store) else "__getitem__"
            case ast.Call(ast.Name("abs")):
                yield "x", "__abs__"
            case ast.BinOp(op=op) | ast.UnaryOp(op) | ast.AugAssign(op=op) | ast.Compare(ops=[op]):
                is_reflected = isinstance(getattr(node, "left", None), ast.Constant)
                kind = "i" if isinstance(node, ast.AugAssign) else "r" * is_reflected
                name = type(op).__name__
                yield "x", f"__{kind}{OPERATORS.get(name, name.lower())}__"


def all_templates():
    rng = random.Random(0)
    yield from (template.text for template in OPS + DRAWS)
    yield from (layer(rng) for layer in LAYERS for _ in range(60))
    yield from families.MAPS + families.TRANSFORMS
    yield from (f"t.optim.{each.replace('{options}', '')}" for each in families.OPTIMIZERS)
    yield from (f"t.optim.lr_scheduler.{each}" for each in families.SCHEDULERS)
    yield "t.tensor().requires_grad_().retain_grad().backward(); x.grad"  # written in place


def missing_from(templates):
    ops = public_ops()
    used = [ops.get(key) for template in templates for key in names_used(template)]
    return {name for (_, name), op in ops.items() if op not in used}


@pytest.fixture(scope="module")
def missing():
    return missing_from(all_templates())


def test_every_op_is_in_a_template_or_excused(missing):
    assert sorted(missing - set(" ".join(EXCUSED.values()).split())) == []


def test_no_excuse_is_needless(missing):
    assert sorted(set(" ".join(EXCUSED.values()).split()) - missing) == []


def test_a_name_counts_only_for_its_own_op():
    left = missing_from(["F.unfold({x}).absolute()", "{k} - {x}"])
    assert {"unfold", "abs_", "__sub__"} <= left
    assert not {"abs", "__rsub__"} & left
