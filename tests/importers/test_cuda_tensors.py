"""CUDA tensors through the back end: a card's, or with --emulate those of emulator/pytorch."""

import json

import pytest
from engine.harness import run_python

import aakaar
from support.torch_backend import torch

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

PROGRAMS = [  # the first needs a process that has compiled nothing, and the last may spoil it
    "a_missing_extra_is_named",
    "a_model_trains_and_then_infers",
    "attention_stays_whole_and_its_statistics_are_pytorchs",
    "a_call_is_queued_on_the_current_stream_and_waits_for_nothing",
    "a_second_card_runs_its_own_tensors",
    "a_view_at_any_offset_is_read_and_updated",
    "a_graph_may_mix_devices",
    "products_and_convolutions_follow_their_own_switches",
    "a_bad_index_gets_pytorchs_error",
]


@pytest.fixture(scope="module")
def failures(pytestconfig):
    """They share one process, as PyTorch is slow to import and finds its devices only then."""
    script = ""
    if pytestconfig.getoption("emulate"):
        if torch.version.cuda:
            pytest.skip("the emulator cannot run the kernels of a CUDA build of PyTorch")
        folder = str(pytestconfig.cache.mkdir("emulator"))
        script += f"import emulator.pytorch; emulator.pytorch.install({folder!r})\n"
    elif not (torch.cuda.is_available() and aakaar.cuda.is_available()):
        pytest.skip("needs a GPU that PyTorch can use, or --emulate")
    script += "import json; from importers.cuda_programs import run\n"
    script += f"print(json.dumps(run({PROGRAMS})))"
    return json.loads(run_python(script, AAKAAR_EMULATOR_DEVICES="2").stdout.splitlines()[-1])


@pytest.mark.parametrize("program", PROGRAMS)
def test_in_a_process_whose_pytorch_has_a_gpu(program, failures):
    assert failures[program] is None, failures[program]
