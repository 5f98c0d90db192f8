"""The programs of test_cuda_tensors.py, for a PyTorch that has a `cuda` device, real or not."""

import contextlib
import copy
import itertools
import sys
import traceback
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from aakaar.importers import watching
from aakaar.runtime.cuda.gpu import gpu
from emulator.harness import cu
from support.torch_backend import compiled

nn, F = torch.nn, torch.nn.functional
ONE_AS_BITS = 0x3F800000


def run(names):
    """Each one's traceback, or None."""
    torch.set_num_threads(1)
    failures = dict.fromkeys(names)
    for name in names:
        torch.manual_seed(0)
        try:
            globals()[name]()
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
    return failures


@contextlib.contextmanager
def on_devices(*wanted):
    """The block runs one plan on each of these, where 0 is the CPU, and none falls back."""
    events = []
    with watching.watched_by(events.append):
        yield
    assert tuple(x.device for x in events if type(x) is watching.PlanRun) == wanted
    assert not any(type(x) is watching.Fallback for x in events)


def double(x):
    return x * 2


def a_missing_extra_is_named():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
        with pytest.raises(RuntimeError, match=r'needs cuda-bindings.*pip install ".\[cuda\]"'):
            compiled(double)(torch.ones(8).cuda())


def a_model_trains_and_then_infers():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = nn.Embedding(16, 16), nn.Linear(16, 16, bias=False)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, tokens):
            self.calls += 1
            return self.head(F.gelu(self.words(tokens))).square().mean()

    reference, tokens = Model(), torch.randint(16, (16,))
    model = copy.deepcopy(reference).cuda()
    forward = compiled(model)
    optimizers = [torch.optim.SGD(x.parameters(), 0.5, foreach=False) for x in (reference, model)]
    for _ in range(3):  # from the second, a plan is a CUDA graph
        reference(tokens).backward()
        with on_devices(1, 1):
            forward(tokens.cuda()).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    with torch.inference_mode(), on_devices(1):
        assert_close(forward(tokens.cuda()).cpu(), reference(tokens))
    assert_close(model.state_dict(), reference.state_dict(), check_device=False)
    assert gpu(0).pool.held_bytes <= 64  # the word for failed checks: all else is PyTorch's


def attention_stays_whole_and_its_statistics_are_pytorchs():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    x, saved = torch.randn(1, 1, 8, 16, requires_grad=True), []
    copied = x.detach().cuda().requires_grad_()
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y) or y, lambda y: y)
    with on_devices(1, 1), hooks:
        compiled(attend)(copied).backward(copied.detach())
    assert_close(copied.grad.cpu(), torch.autograd.grad(attend(x), x, x)[0])
    _, wanted = torch.ops.aakaar.attention(*[x.detach()] * 3, None, None, 0, True, None)
    assert_close(next(y for y in saved if y.shape == wanted.shape).cpu(), wanted)


def a_call_is_queued_on_the_current_stream_and_waits_for_nothing():
    function, x = compiled(double), torch.zeros(8).cuda()
    function(x).cpu()
    waits = dict.fromkeys(["wait_for_stream", "wait_for_event", "wait_for_context"], pytest.fail)
    streams = torch.accelerator.current_stream(), torch.Stream("cuda")
    # The emulator runs work as late as it may, so whichever stream is waited for first goes first.
    for stream, is_ours_first in itertools.product(streams, (False, True)):
        with stream:
            x.zero_()
            with gpu(0).current():
                cu("MemsetD32Async", x.data_ptr(), ONE_AS_BITS, 8, stream.native_handle)
            with mock.patch.multiple(gpu(0).driver, **waits):
                y = function(function(x))
            if is_ours_first:
                gpu(0).synchronize()
            assert y.tolist() == [4.0] * 8
            y.zero_().cpu()  # its memory will be used again


def a_second_card_runs_its_own_tensors():
    if torch.version.cuda and torch.cuda.device_count() < 2:
        return
    with on_devices(2):
        y = compiled(double)(torch.ones(8).to("cuda:1"))
    assert (y.device.index, y.tolist()) == (1, [2.0] * 8)
    assert torch.empty(1, device="cuda").device.index == 0


def a_view_at_any_offset_is_read_and_updated():
    def double_in_place(x):
        x *= 2

    whole, function = torch.ones(20).cuda(), compiled(double_in_place)
    with on_devices(1, 1):
        function(whole[:8]), function(whole[9:17])
    assert whole.tolist() == [2.0] * 8 + [1.0] + [2.0] * 8 + [1.0] * 3


def a_graph_may_mix_devices():
    def mixed(x, rate):
        return (x * rate * (rate + 1)).cpu() * 2

    function, x = compiled(mixed), torch.ones(8).cuda()
    for rate in (2.0, 3.0):
        with on_devices(1, 0):
            assert function(x, torch.tensor(rate)).tolist() == [rate * (rate + 1) * 2] * 8


def products_and_convolutions_follow_their_own_switches():
    def both(x, weight):
        return x @ weight.T, F.conv1d(x.T[None], weight[..., None])[0].T

    function, x, weight = compiled(both), torch.randn(64, 64), torch.randn(64, 64)
    exact, given = x.double() @ weight.double().T, (x.cuda(), weight.cuda())
    has_tf32 = int(gpu(0).architecture[3:]) >= 80
    for allowed in ([False, True], [True, False]):
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = allowed
        errors = [(y.cpu() - exact).abs().max().item() for y in function(*given)]
        assert [error > 1e-3 for error in errors] == [x and has_tf32 for x in allowed]
        assert max(errors) < 0.05


def a_bad_index_gets_pytorchs_error():
    """On a card that is a device-side assertion, after which the process can use it no more."""
    function, table = compiled(F.embedding), torch.eye(4).cuda()
    with pytest.raises((IndexError, RuntimeError), match=r"out of range|device-side assert"):
        function(torch.tensor([1, 4]).cuda(), table).cpu()
    if not torch.version.cuda:
        assert function(torch.tensor([1, 3]).cuda(), table).tolist() == table.tolist()[1::2]
