"""Make sure that every graph of a function, forward or backward, sees the same random numbers.

Each mask is made from a seed that PyTorch draws in the program's order:

    y, mask = aten.native_dropout(x, p)      ->      seed = aten.randint(...)           saved
                                                     y, mask = aakaar.dropout(x, p, seed)

So a backward graph can make it again. And however the graphs are cut into segments, a checkpoint
gets the same masks from its run without gradients as from its run with them.
"""

from __future__ import annotations

import torch
from torch import fx
from torch._functorch.partitioners import must_recompute
from torch._prims.rng_prims import run_with_rng_state
from torch.utils.checkpoint import CheckpointPolicy

from aakaar.importers.capture import seeded
from aakaar.importers.capture.editing import fake_result, inserted

aten = torch.ops.aten


def _is_random(node: fx.Node) -> bool:
    """Attention has the tag even with no dropout, and with dropout it is ours."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and "attention" not in str(node.target)


def seed_masks(graph: fx.Graph) -> None:
    for node in [*graph.nodes]:
        if node.target is aten.native_dropout.default and node.args[2] is not False:
            op = seeded.DROPOUT
        elif node.target is aten.bernoulli.p and node.kwargs.get("generator") is None:
            op = seeded.BERNOULLI
        else:
            continue
        x, p = node.args[:2]
        if 0 <= p <= 1:  # or else PyTorch raises its error
            draw = aten.randint.default, seeded.SEED_LIMIT, seeded.SEED_SHAPE
            seed = inserted(node, *draw, device=x.meta["val"].device)
            node.target, node.args, node.kwargs = op, (x, p, seed), {}


def save_draws(joint: fx.Graph) -> None:
    """Only for a checkpoint does PyTorch replay its generator, and not for a budget of memory."""
    for node in joint.nodes:
        is_one_tensor = isinstance(node.meta.get("val"), torch.Tensor)  # a tuple cannot be saved
        is_drawn_once = _is_random(node) and is_one_tensor and not must_recompute(node)
        if is_drawn_once or seeded.is_seed(node):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def refuse_second_draws(forward: fx.Graph, backward: fx.Graph) -> None:
    drawn = {node.name for node in forward.nodes if _is_random(node)}
    for node in backward.nodes:
        if node.name in drawn and _is_random(node):
            raise RuntimeError(
                f"the activation memory budget would have {node.target} draw again in the "
                "backward pass, and so spoil the gradients; use a checkpoint instead"
            )


def describe_replays(backward: fx.Graph) -> None:
    """The min-cut leaves these without a fake value."""
    for node in backward.find_nodes(op="call_function", target=run_with_rng_state):
        node.meta["val"] = fake_result(node, *node.args[1:], **node.kwargs)
