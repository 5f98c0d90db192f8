"""The entry point that Dynamo finds under the name "aakaar".

Dynamo's graph -> tracing, or AOTAutograd -> a functional ATen graph, or a forward and a backward
               -> partition -> segments, each compiled at its first call
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from aakaar.importers.capture.decompositions import decompositions
from aakaar.importers.capture.draws import seed_masks
from aakaar.importers.capture.joint import split_joint
from aakaar.importers.capture.tracing import trace_inference
from aakaar.importers.capture.upsampling import upsample_by_views
from aakaar.importers.capture.whole_attention import keeping_attention_whole
from aakaar.importers.options import BackendOptions
from aakaar.importers.origins import with_graph_break
from aakaar.importers.segments.aliasing import Writes, unless_aliased
from aakaar.importers.stitching import Stage, stitch


def compile_fx(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one graph that Dynamo has captured. `mode` tunes Inductor, and changes nothing."""
    chosen = BackendOptions.parse(options or {})
    upsample_by_views(module)
    if (traced := trace_inference(module)) is not None:
        return with_graph_break(module, stitch(traced, Stage.INFERENCE, chosen))
    writes = Writes()
    with keeping_attention_whole(chosen):
        compiled = aot_autograd(**autograd_settings(chosen, writes))(module, example_inputs)
    return with_graph_break(module, unless_aliased(compiled, module, example_inputs, writes))


def autograd_settings(options: BackendOptions, writes: Writes | None = None) -> dict[str, Any]:
    """What we ask of AOTAutograd. `writes` learns which inputs are updated."""

    def compile_stage(module: fx.GraphModule, example_inputs: object, stage: Stage) -> Any:
        if writes is not None and stage is not Stage.BACKWARD:
            writes.note(module.graph)
        if stage is Stage.INFERENCE and not options.eager_random:
            seed_masks(module.graph)
        return make_boxed_func(stitch(module, stage, options))

    return {
        "inference_compiler": partial(compile_stage, stage=Stage.INFERENCE),
        "fw_compiler": partial(compile_stage, stage=Stage.FORWARD),
        "bw_compiler": partial(compile_stage, stage=Stage.BACKWARD),
        "decompositions": decompositions(),
        "partition_fn": partial(split_joint, options),
        "keep_inference_input_mutations": True,
    }
