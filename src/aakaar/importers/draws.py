"""Make sure that a backward graph sees the random numbers that its forward one drew.

Dropout that is made again, as under a checkpoint, takes a seed. Else PyTorch would have to run it:

    y, mask = aten.native_dropout(x, p)      ->      seed = aten.randint(...)           saved
                                                     y, mask = aakaar.dropout(x, p, seed)
"""

from __future__ import annotations

import torch
from torch import fx
from torch._functorch.partitioners import must_recompute
from torch._prims.rng_prims import run_with_rng_state
from torch.utils.checkpoint import CheckpointPolicy

from aakaar.importers import seeded
from aakaar.importers.editing import fake_result, inserted

aten = torch.ops.aten


def _is_random(node: fx.Node) -> bool:
    """Attention has the tag even with no dropout, and with dropout it is ours."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and "attention" not in str(node.target)


def seed_repeated_dropout(joint: fx.Graph, has_budget: bool) -> None:
    """With a budget for memory, the min-cut may repeat any op."""
    for node in joint.find_nodes(op="call_function", target=aten.native_dropout.default):
        x, p, is_training = node.args
        is_wanted = must_recompute(node) or seeded.WANTS_SEED in node.meta.get("custom", ())
        if (has_budget or is_wanted) and is_training is not False:
            draw = aten.randint.default, seeded.SEED_LIMIT, seeded.SEED_SHAPE
            seed = inserted(node, *draw, device=x.meta["val"].device)
            node.target, node.args = seeded.DROPOUT, (x, p, seed)


def save_draws(joint: fx.Graph) -> None:
    """Only for a checkpoint does PyTorch replay its generator, and not for a budget of memory."""
    for node in joint.nodes:
        is_seed = node.target is aten.randint.default and any(
            user.target in (seeded.DROPOUT, seeded.ATTENTION) for user in node.users
        )
        is_one_tensor = isinstance(node.meta.get("val"), torch.Tensor)  # a tuple cannot be saved
        if is_seed or (_is_random(node) and is_one_tensor and not must_recompute(node)):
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
