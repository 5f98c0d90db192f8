"""What a subclass overrides is called, when and as PyTorch calls it."""

import copy
import pickle
from collections import OrderedDict

import numpy as np
import pytest

import aakaar
from aakaar import nn
from support.reference import assert_equal, make, read

pytestmark = pytest.mark.cpu_only

METHODS = """
    _apply _call_impl _get_name _load_from_state_dict _named_members _save_to_state_dict add_module
    apply children cuda double extra_repr load_state_dict modules named_buffers named_children
    named_modules named_parameters parameters register_buffer register_parameter state_dict to train
    __getstate__ __setstate__
"""


def spied(base, names, calls):
    """A subclass that notes each call of these methods, with its plain arguments."""

    def spy(name):
        def method(self, *args, **kwargs):
            given = [*enumerate(args), *kwargs.items()]
            plain = [(k, x if isinstance(x, str | int) else None) for k, x in given]
            calls.append((base.__name__, name, plain))
            return getattr(base, name)(self, *args, **kwargs)

        return method

    return type(base.__name__, (base,), {name: spy(name) for name in names.split()})


def _assign(library, model):
    model[0].bias = None
    model[0].bias = library.nn.Parameter(library.ones(2))
    model[1].running_mean = library.ones(2)
    model[1].running_var = None
    model[0].inner = library.nn.ReLU()
    model.register_module("last", library.nn.ReLU())


USES = {
    "call": lambda library, model: model(library.ones(3, 2)),
    "state_dict": lambda _, model: model.state_dict(prefix="p.", keep_vars=True),
    "load": lambda _, model: model.load_state_dict(model.state_dict(), strict=False),
    "double": lambda _, model: model.double(),
    "to": lambda library, model: model.to(library.float16),
    "cpu": lambda _, model: model.cpu(),
    "eval": lambda _, model: model.eval(),
    "apply": lambda _, model: model.apply(print),
    "walks": lambda _, model: [*model.modules(), *model.buffers(), *model.parameters(False)],
    "zero_grad": lambda _, model: model.zero_grad(),
    "requires_grad_": lambda _, model: model.requires_grad_(False),
    "repr": lambda _, model: repr(model),
    "copy": lambda _, model: copy.copy(model),
    "deepcopy": lambda _, model: copy.deepcopy(model),
    "assign": _assign,
}


@pytest.mark.parametrize("use", USES)
def test_a_modules_methods_call_one_another_as_in_pytorch(torch, use):
    found = [], []
    for library, calls in zip((aakaar, torch), found, strict=True):
        kinds = (library.nn.Sequential, library.nn.Linear, library.nn.BatchNorm1d)
        outer, linear, norm = (spied(kind, METHODS, calls) for kind in kinds)
        model = outer(linear(2, 2), norm(2))
        calls.clear()
        USES[use](library, model)
    assert found[0] == found[1] != []


def _decode(library, layer):
    layer(2, 1, 2)(library.ones(3, 1, 2), library.ones(3, 1, 2))


def _edit_list(library, kind):
    modules = kind().append(library.nn.ReLU()).extend([library.nn.ReLU()])
    modules += library.nn.Sequential(library.nn.ReLU())
    modules[1] = modules.pop(0)


def _edit_parameters(library, kind):
    parameters = kind([library.ones(1)]).append(library.ones(1))
    parameters.scale = library.nn.Parameter(library.ones(1))
    list(parameters)


LAYERS = {
    "Conv2d": ("_conv_forward reset_parameters", lambda t, x: x(1, 1, 1)(t.ones(1, 2, 2))),
    "ConvTranspose1d": ("_output_padding", lambda t, x: x(1, 1, 1)(t.ones(1, 2))),
    "BatchNorm1d": ("_check_input_dim reset_running_stats", lambda t, x: x(2)(t.ones(3, 2))),
    "InstanceNorm1d": (
        "_check_input_dim _handle_no_batch_input _apply_instance_norm",
        lambda t, x: x(2)(t.ones(2, 3)),
    ),
    "Embedding": ("reset_parameters _fill_padding_idx_with_zero", lambda _, x: x(2, 2)),
    "TransformerEncoderLayer": ("_sa_block _ff_block", lambda t, x: x(2, 1, 2)(t.ones(3, 1, 2))),
    "TransformerDecoderLayer": ("_sa_block _mha_block _ff_block add_module", _decode),
    "Transformer": ("_reset_parameters", lambda _, x: x(2, 2, 1, 1, 2, batch_first=True)),
    "Sequential": ("add_module append extend __delitem__", _edit_list),
    "ModuleList": ("add_module append extend __delitem__", _edit_list),
    "ModuleDict": (
        "add_module update __setitem__ __getitem__ __delitem__",
        lambda t, x: x({"a": t.nn.ReLU()}).pop("a"),
    ),
    "ParameterList": ("append extend register_parameter __setitem__ __getitem__", _edit_parameters),
    "ParameterDict": (
        "register_parameter __setitem__ __getitem__",
        lambda t, x: list(x({"a": t.ones(1)}).values()),
    ),
}


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_calls_its_own_methods_as_in_pytorch(torch, name):
    (methods, use), found = LAYERS[name], ([], [])
    for library, calls in zip((aakaar, torch), found, strict=True):
        use(library, spied(getattr(library.nn, name), methods, calls))
    assert found[0] == found[1] != []


def test_each_layer_is_a_kind_of_what_it_is_in_pytorch(torch):
    names = [name for name in nn.__all__ if isinstance(getattr(nn, name), type)]
    ours, theirs = (
        {(a, b) for a in names for b in names if issubclass(getattr(x, a), getattr(x, b))}
        for x in (nn, torch.nn)
    )
    assert ours == theirs


def test_attention_does_not_call_its_output_projection():
    attention, x, calls = nn.MultiheadAttention(2, 1), aakaar.ones(3, 2), []
    attention.out_proj.register_forward_hook(lambda *_: calls.append(1))
    attention(x, x, x)
    assert not calls


@pytest.mark.parametrize(
    ("layer", "option"), [(nn.Embedding, "max_norm"), (nn.MaxPool1d, "return_indices")]
)
def test_an_unsupported_option_that_is_set_later_is_refused(layer, option):
    setattr(layer := layer(2, 2), option, 1)
    with pytest.raises(NotImplementedError, match=option):
        layer(make([[0, 1]], "int64"))


class Doubling(nn.Module):
    """Version 1 stored half its gain. It keeps the gain's square beside it."""

    _version = 2

    def __init__(self):
        super().__init__()
        self.gain, self.square, self.loads = nn.Parameter(make([0])), make([0]), []

    def _load_from_state_dict(self, state_dict, prefix, local_metadata, *rest):
        if local_metadata.get("version", 1) < 2:
            state_dict[prefix + "gain"] = state_dict.pop(prefix + "half") * 2
        self.gain.data = aakaar.empty_like(state_dict[prefix + "gain"])
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)
        self.square = self.gain.detach().square()
        self.loads.append(prefix)

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        destination[prefix + "gain"] = self.gain.detach() + 1

    def _apply(self, fn, recurse=True):
        self.square = fn(self.square)
        return super()._apply(fn, recurse)


def test_an_override_converts_what_it_loads_and_sees_what_was_loaded(tmp_path):
    model, state = nn.Sequential(Doubling()), {"0.half": make([1, 2])}
    assert model.load_state_dict(state) == ([], [])
    assert (list(state), model[0].square.tolist()) == (["0.half"], [4, 16])
    aakaar.save({"model": model.state_dict()}, tmp_path / "state")
    model.load_state_dict(aakaar.load(tmp_path / "state")["model"])
    assert_equal(model.double()[0].square, [9, 25], "float64")


def test_an_error_undoes_what_overrides_have_loaded():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), Doubling(), nn.Linear(1, 1, bias=False))
    weight, gain = read(model[0].weight), model[1].gain.detach()
    state = {"0.weight": make([[7]]), "1.half": make([1, 2]), "2.weight": make([1, 2])}
    with pytest.raises(RuntimeError, match=r"2\.weight has shape"):
        model.load_state_dict(state)
    assert_equal(model[0].weight, weight)
    assert (model[1].gain.tolist(), model[1].square.tolist(), model[1].loads) == ([0], [0], [])
    gain.fill_(3)
    assert_equal(model[1].gain, [3])


def test_an_override_may_excuse_keys_and_report_errors():
    class Picky(nn.Linear):
        def _load_from_state_dict(self, state, prefix, metadata, strict, missing, extra, errors):
            super()._load_from_state_dict(state, prefix, metadata, strict, missing, extra, errors)
            missing.remove("bias")
            errors += ["a negative weight"] * (self.weight.item() < 0)

    layer = Picky(1, 1)
    layer.load_state_dict({"weight": make([[2]])})
    with pytest.raises(RuntimeError, match="a negative weight"):
        layer.load_state_dict({"weight": make([[-1]])}, strict=False)
    assert_equal(layer.weight, [[2]])


def test_extra_state_is_set_before_the_children_load():
    class Sized(nn.Module):
        def get_extra_state(self):
            return 3

        def set_extra_state(self, width):
            self.inner = nn.Linear(width, 1, bias=False)

    model = Sized()
    with pytest.raises(RuntimeError, match=r"missing keys: inner\.weight"):
        model.load_state_dict(model.state_dict())
    assert not list(model.children())
    model.load_state_dict({"_extra_state": 2, "inner.weight": make([[1, 2]])})
    assert_equal(model.inner.weight, [[1, 2]])


def test_batch_norm_loads_a_state_from_before_it_counted_batches():
    norm = nn.BatchNorm1d(1)
    state = norm.state_dict()
    del state["num_batches_tracked"]
    assert norm.load_state_dict(state, strict=False).missing_keys == ["num_batches_tracked"]
    assert norm.load_state_dict(OrderedDict(state, bias=make([5]))) == ([], [])
    assert_equal(norm.bias, [5])


def test_a_conversion_keeps_the_identity_of_a_gradient():
    layer = nn.Linear(1, 1)
    layer(make([2])).backward()
    grad = layer.weight.grad
    layer.double()(make([3], "float64")).backward()
    assert_equal(grad, [[5]], "float64")


def test_an_override_of_register_buffer_need_not_take_persistent():
    class Rounded(nn.Module):
        def register_buffer(self, name, tensor):
            super().register_buffer(name, tensor.round())

    module = Rounded()
    module.mean = nn.Buffer(make([0.25]))
    module.mean = module.mean + 1.25
    assert_equal(module.mean, [1])


class Cached(nn.Linear):
    __slots__ = ("label",)

    def __getstate__(self):
        attributes, slots = super().__getstate__()
        del attributes["cache"]
        return attributes, slots


def test_getstate_gives_a_copy_and_slots_survive():
    layer = Cached(1, 1)
    layer.cache, layer.label = 1, "first"
    twin = pickle.loads(pickle.dumps(layer))
    assert (layer.cache, hasattr(twin, "cache"), twin.label) == (1, False, "first")
    np.testing.assert_equal(read(twin.weight), read(layer.weight))


@pytest.mark.parametrize("goes_on", [False, True])
def test_init_reaches_a_mixin_only_if_asked_to(goes_on):
    class Mixin:
        def __init__(self):
            self.is_mixed = True

    class Both(nn.Module, Mixin):
        call_super_init = goes_on

    assert hasattr(Both(), "is_mixed") == goes_on


def test_editing_a_container_keeps_what_its_iterator_skips():
    class EveryOther(nn.ModuleList):
        def __iter__(self):
            return iter(list(super().__iter__())[::2])

    class Hidden(nn.ModuleDict):
        def __iter__(self):
            return iter(())

    a, b, c, d = (nn.Identity() for _ in range(4))
    layers, heads = EveryOther([a, b, c]), Hidden({"a": a})
    layers.insert(0, d)
    del layers[2]
    heads.clear()
    assert list(layers.children()) == [d, a, c] and not list(heads.children())


def test_a_path_may_lead_through_a_wrapper_that_passes_attributes_on():
    class Wrapper(nn.Module):
        def __getattr__(self, name):
            return getattr(vars(self)["inner"], name)

    wrapper = Wrapper()
    wrapper.inner = nn.ModuleDict({"head": nn.Linear(1, 1)})
    assert wrapper.get_parameter("head.bias") is wrapper.inner["head"].bias


@pytest.mark.parametrize("base", ["Tensor", "Parameter"])
@pytest.mark.parametrize("style", ["calls super", "does not", "defines __new__"])
def test_a_subclass_of_a_tensor_has_its_data_before_its_init(torch, base, style):
    def described(library):
        parent = library.Tensor if base == "Tensor" else library.nn.Parameter

        class Tagged(parent):
            def __init__(self, data):
                if style == "calls super":
                    super().__init__()
                self.total = self.sum().item()

        class Doubled(Tagged):
            def __new__(cls, data):
                return super().__new__(cls, data * 2)

        x = (Doubled if style == "defines __new__" else Tagged)(library.tensor([1.0, 2.0]))
        return x.tolist(), x.total, x.requires_grad, isinstance(x, Tagged)

    assert described(aakaar) == described(torch)


def test_data_for_the_init_of_a_tensor_is_refused():
    class Doubled(nn.Parameter):
        def __init__(self, data):
            super().__init__(data * 2)

    with pytest.raises(TypeError, match="__init__"):
        Doubled(make([1.0]))


HELPERS = """
    _advance _check _dims _entries _gates _initial _layers _load _mask _members _mode
    _names _part _parts _project _put _rates _role _scaled _scan _start _step
"""


def with_helpers(base):
    """A subclass whose own helpers have the short names that programs like, and do nothing."""
    helpers = {name: lambda *_: None for name in HELPERS.split()}
    return type(base.__name__, (base,), helpers)


ARGUMENTS = {
    "Conv1d": (3, 2, 2),
    "GRU": (3, 2),
    "LSTM": (3, 2),
    "MaxPool1d": (2,),
    "MultiheadAttention": (3, 1),
    "RNNCell": (3, 2),
    "ReflectionPad1d": (1,),
    "Sequential": (nn.Tanh(), nn.ReLU()),
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_layer_does_not_call_the_helpers_of_a_subclass(name):
    base = getattr(nn, name)
    plain, own = base(*ARGUMENTS[name]), with_helpers(base)(*ARGUMENTS[name])
    own.load_state_dict(plain.state_dict())
    given = [aakaar.linspace(-1, 1, 9).reshape(3, 3)] * (3 if name == "MultiheadAttention" else 1)
    assert_equal(own(*given)[0], read(plain(*given)[0]))


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adadelta"])
def test_an_optimizer_and_its_schedule_do_not_call_the_helpers_of_a_subclass(torch, name):
    def trained(library):
        class Own(with_helpers(getattr(library.optim, name))):
            def update(self, epoch, total=10):
                raise AssertionError

            check = update

        weight = library.nn.Parameter(library.zeros(1))
        optimizer = Own([weight], 0.5)
        schedule = with_helpers(library.optim.lr_scheduler.StepLR)(optimizer, 1, 0.5)
        for _ in range(2):
            weight.grad = library.ones(1)
            optimizer.step()
            schedule.step()
            schedule.load_state_dict(schedule.state_dict())
        return weight.item()

    assert trained(aakaar) == pytest.approx(trained(torch), rel=1e-5)


def test_a_direct_subclass_of_optimizer_may_define_update_in_place_of_step():
    class Signed(aakaar.optim.Optimizer):
        def update(self, group, pairs):
            for parameter, grad in pairs:
                parameter.sub_(grad.sign() * group["lr"])

    weight = nn.Parameter(make([0.0, 0.0]))
    weight.grad = make([3.0, -2.0])
    Signed([weight], {"lr": 0.5}).step()
    assert_equal(weight, [-0.5, 0.5])


def test_a_copy_of_an_optimizer_with_a_wrapped_step_trains_the_copied_parameters(torch):
    def trained(library):
        weight = library.nn.Parameter(library.zeros(1))
        optimizer = library.optim.SGD([weight], 1.0)
        step = optimizer.step
        optimizer.step = lambda: step()
        twin, copied = copy.deepcopy((weight, optimizer))
        weight.grad, twin.grad = library.ones(1), library.ones(1)
        copied.step()
        return weight.item(), twin.item()

    assert trained(aakaar) == trained(torch) == (0, -1)
