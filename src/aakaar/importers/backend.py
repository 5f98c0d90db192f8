"""The entry point that Dynamo finds under the name "aakaar".

Dynamo's graph -> AOTAutograd -> a functional ATen graph, or a forward and a backward one
               -> partition -> segments, each compiled at its first call
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from aakaar.importers.decompositions import decompositions
from aakaar.importers.joint import split_joint
from aakaar.importers.options import BackendOptions
from aakaar.importers.origins import with_graph_break
from aakaar.importers.partition import Stage, partition


def compile_fx(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one graph that Dynamo has captured. `mode` tunes Inductor, and changes nothing."""
    settings = autograd_settings(BackendOptions.parse(options or {}))
    compiled: Callable[..., Any] = aot_autograd(**settings)(module, example_inputs)
    return with_graph_break(module, compiled)


def autograd_settings(options: BackendOptions) -> dict[str, Any]:
    """What we ask of AOTAutograd, with or without Dynamo before it."""
    compile_stage = partial(_compile_aten, options=options)
    return {
        "inference_compiler": partial(compile_stage, stage=Stage.INFERENCE),
        "fw_compiler": partial(compile_stage, stage=Stage.FORWARD),
        "bw_compiler": partial(compile_stage, stage=Stage.BACKWARD),
        "decompositions": decompositions(),
        "partition_fn": split_joint,
        "keep_inference_input_mutations": True,
    }


def _compile_aten(
    module: fx.GraphModule, example_inputs: Sequence[Any], stage: Stage, options: BackendOptions
) -> Any:
    return make_boxed_func(partition(module, stage, options).forward)
