"""The library's ops as templates, one to a line. `trial` fills them in, and PyTorch vets them.

    {x}      a tensor                      {d} {e}  two of its axes
    {y} {z}  others of its shape and type  {k}      1, 2 or 3
    {w}      one of any type, broadcast    {n}      the length of axis d
    {b}      a mask of its shape           {i}      positions along d, of its shape
    $[2, 3]  a finite one of its type      {j} {p}  a list of positions along d; distinct ones
    {dtype}  the name of its type          {v}      the result, where it is built by writes

`A ~ B` in braces gives a template for each, as in `{x}.{sin ~ cos}()`.
"""

import re
from typing import NamedTuple

from random_programs.facts import Rounds


class Template(NamedTuple):
    text: str
    rounds: Rounds
    jumps: bool = False  # in value or in gradient, so its operands must be free of doubt
    reads_signs: bool = False  # of zeros


def expanded(text: str) -> list[str]:
    lines = []
    for line in text.strip().splitlines():
        if choice := re.search(r"\{([^{}]* ~ [^{}]*)\}", line):
            options = (line.replace(choice[0], option) for option in choice[1].split(" ~ "))
            lines += expanded("\n".join(options))
        else:
            lines.append(line)
    return lines


def templates(rounds: Rounds, text: str, **traits: bool) -> list[Template]:
    return [Template(line, rounds, **traits) for line in expanded(text)]


ALIASES = """
{x}.{contiguous ~ ravel ~ t ~ squeeze ~ detach ~ cpu}()
{x}.unsqueeze({d})
{x}[{... ~ None ~ 1: ~ ..., ::2}]
{x}.{mT ~ T ~ data}
{x}.{movedim ~ transpose ~ swapaxes ~ flatten}({d}, {e})
{x}.permute(*range(1, {x}.ndim), 0)
{x}.unflatten({d}, (-1, {k}))
{x}.{view ~ reshape}(-1)
{x}.{view_as ~ reshape_as}({y}.transpose({d}, {e}))
{x}.{broadcast_to ~ expand}(({k}, *{x}.shape))
{w}.expand_as({x})
t.broadcast_tensors({x}, {w})[1]
t.meshgrid({x}, $[{k}], indexing="{ij ~ xy}")[0]
t.{atleast_1d ~ atleast_2d}({x})
{x}.narrow({d}, {k}, {n} - {k})
{x}.select({d}, -{k})
{x}.{split ~ chunk ~ tensor_split}({k}, {d})[{0 ~ -1}]
t.split({x}, [1, {n} - 1], {d})[1]
{x}.unbind({d})[-1]
{x}.diagonal({k} - 2, {d}, {e})
{x}.unfold({d}, min({k}, {n}), {1 ~ 2})
"""

MOVES = """
{x}.{diag ~ diag_embed}()
{x}.flip({d})
{x}.roll({k}, {d})
{x}.roll(-{k})
t.{hstack ~ vstack}([{x}, {y}])
t.{cat ~ stack}([{x}, {y}, {x}], {d})
{x}.repeat({k}, *[2] * {x}.ndim)
{x}.tile(({k},))
{x}.repeat_interleave({k}, {d})
{x}.{tril ~ triu}({k} - 2)
{x}.masked_fill({b}, {k})
t.where({b}, {x}, {k})
{x}.where({b}, {y})
{x}.gather({d}, {i})
{x}.take_along_dim({i}, {d})
{x}.scatter({d}, {i}, {k})
{x}.index_select({d}, {j})
{x}.index_copy({d}, {p}, {y}.index_select({d}, {p}))
{x}.index_fill({d}, {j}, {k})
{x}.movedim({d}, 0).index_put(({j},), $[])
{x}.take({j})
{x}[{b}]
{x}.masked_select({b})
{x}.masked_scatter({b}, {y})
F.embedding({j}, $[{n}, {k} * 7], padding_idx={None ~ 0})
F.one_hot({j}, {n})
{j}.bincount()
F.pad({x}, ({k}, 1), "{reflect ~ replicate ~ circular}")
F.pad({x}, (1, {k}, 2, 0), "{reflect ~ replicate ~ constant}")
F.{pixel_shuffle ~ pixel_unshuffle}({x}, {k})
F.unfold({x}, ({k}, 2), padding=1, stride={1 ~ 2})
F.interpolate({x}, scale_factor={k})
t.{zeros ~ ones}_like({x}) + {x}.new_full((), {k})
t.full_like({x}, {k}) + {x}.new_{zeros ~ ones}(())
t.{zeros ~ ones}({x}.shape, dtype={x}.dtype) * t.full((1,), {k}, dtype={x}.dtype)
t.arange({k}, {n} + 4, {k}, dtype={x}.dtype)
t.eye({n}, {k}, dtype={x}.dtype)
{v} = {x}.clone(); {v}.{tril_ ~ triu_ ~ fill_diagonal_}({k} - 2)
{v} = {x}.clone(); {v}.detach_()
{v} = {x}.detach().clone(); {v}.{t_ ~ squeeze_}()
{v} = {x}.detach().clone(); {v}.unsqueeze_({d}).transpose_({d}, {e})
{v} = {x}.clone(); {v}.masked_fill_({b}, {k})
{v} = {x}.clone(); {v}.masked_scatter_({b}, {y})
{v} = {x}.clone(); {v}.scatter_({d}, {i}, {k})
{v} = {x}.clone(); {v}.index_fill_({d}, {j}, {k})
{v} = {x}.clone(); {v}.index_copy_({d}, {p}, {y}.index_select({d}, {p}))
{v} = {x}.clone(); {v}.movedim({d}, 0).index_put_(({j},), $[])
"""

ARITHMETIC = """
{x} {+ ~ - ~ *} {w}
{x}.{add ~ sub ~ mul}({y})
{k} {+ ~ - ~ *} {x}
{x} {* ~ /} 0.3
{- ~ +}{x}
{x} * {y} + {z}
{x}.{square ~ neg}()
{x}.{float ~ double ~ half ~ bfloat16}() * 1
{x}.type_as({x} * 0.5) * 1
{x}.type(t.float32) * 1
{x} / ({w} * {w} + 0.5)
{x}.{div ~ true_divide}({y} * {y} + 1)
({x} * {x} + 1.5).reciprocal()
{x}.diff(dim={d})
{v} = {x}.clone(); {v}.diagonal(0, {d}, {e}).{add_ ~ mul_ ~ fill_}({k})
{v} = {x}.clone(); {v}.transpose({d}, {e}).{add_ ~ mul_ ~ copy_}({y}.transpose({d}, {e}))
{v} = {x}.clone(); {v}.chunk(2, {d})[-1].{zero_ ~ neg_ ~ square_}()
{v} = {x}.clone(); {v}.select({d}, -1).{sub_ ~ copy_}({y}.select({d}, 0))
{v} = {x}.contiguous().clone(); {v}.view(-1)[{k} :: 2] {= ~ *= ~ -= ~ /=} {k}
{v} = {x}.clone(); {v}[{b}] {= ~ +=} {k}
{v} = {x}.clone(); {v}.movedim({d}, -1)[..., {p}] {= ~ +=} {y}.movedim({d}, -1)[..., {p}]
{v} = {x}.clone(); {v}.{div_ ~ true_divide_}({y} * {y} + 1)
{v} = {x} * {x} + 1.5; {v}.reciprocal_()
"""

DECISIONS = """
{x}.{abs ~ floor ~ ceil ~ round ~ trunc ~ nan_to_num ~ bool}()
abs({x})
{x}.nan_to_num(1, 2, -3)
{x}.{isnan ~ isinf ~ isposinf ~ isneginf ~ isfinite ~ logical_not ~ bitwise_not}()
~{x}
{x}.nan_to_num().clamp(0, 100).{byte ~ char ~ short ~ int ~ long}()
{x}.nan_to_num().clamp(-100, 100).to(t.{int8 ~ int64})
t.{eq ~ ne ~ lt ~ le ~ gt ~ ge}({x}, {w})
{x} {== ~ != ~ < ~ <= ~ > ~ >=} {k} - 2
t.{logical_and ~ logical_or ~ logical_xor ~ bitwise_and ~ bitwise_or ~ bitwise_xor}({x}, {w})
{x} {& ~ | ~ ^} {y}
{k} {& ~ | ~ ^} {x}
t.isin({x}, {y})
{x} {<< ~ >>} {k}
{k} {<< ~ >>} ({x} & 3)
{x}.bitwise_{left ~ right}_shift({y} & 3)
{x}.{argmax ~ argmin ~ any ~ all ~ count_nonzero}({d})
{x}.{any ~ all ~ argmax ~ nonzero ~ argwhere}()
{x}.{max ~ min}({d}).indices
{x}.{cummax ~ cummin}({d}).{values ~ indices}
{x}.sort(dim={d}, stable=True, descending={True ~ False})[{0 ~ 1}]
{x}.argsort(dim={d}, stable=True)
t.searchsorted({y}.nan_to_num().sort()[0].contiguous(), {x}.contiguous(), right={True ~ False})
t.bucketize({x}.contiguous(), $[{k} * 3].nan_to_num().sort().values)
{v} = {x}.clone(); {v}.narrow({d}, 1, {n} - 1).{abs_ ~ floor_ ~ ceil_ ~ round_ ~ trunc_}()
{v} = {x}.clone(); {v}.nan_to_num_()
{v} = {x}.detach().clone(); {v}.{logical ~ bitwise}_not_()
{v} = {x}.detach().clone(); {v}.{logical ~ bitwise}_{and ~ or ~ xor}_({y}.detach())
{v} = {x}.clone(); {v}.bitwise_{left ~ right}_shift_({k})
{v} = {x}.clone(); {v} {&= ~ |= ~ ^= ~ <<= ~ >>=} {k}
"""

# The sign of a NaN that arithmetic makes is an accident of the formula, so none is asked for it.
SIGNS = """
{x}.masked_fill({x}.isnan(), 1).signbit()
t.copysign({x}, {y}.masked_fill({y}.isnan(), 1))
{x} / {y}
{x}.reciprocal()
{v} = {x}.clone(); {v}.copysign_({y}.detach().nan_to_num())
"""

SUMS = """
t.{add ~ sub}({x}, {y}, alpha={k})
{x}.{trace ~ sum}()
{x} ** {k}
{x}.pow(2)
{x}.addcmul({y}, {z}, value={k})
{x}.lerp({y}, {0.25 ~ 0.75})
{x}.lerp({y}, {z})
{x}.{sum ~ nansum ~ cumsum}({d})
{x}.scatter_add({d}, {i}, {y})
{x}.index_add({d}, {j}, {y}.index_select({d}, {j}), alpha={k})
{x}.movedim({d}, 0).index_put(({j},), $[], accumulate=True)
{x}.{mm ~ bmm ~ matmul}({y}.mT)
{x}.mv($[{x}.shape[-1]])
{x}.{dot ~ outer ~ inner}({y})
t.addmm($[{k}], {x}, $[{x}.shape[-1], {k}], beta=2, alpha=0.5)
t.addmv($[1], {x}, $[{x}.shape[-1]])
t.baddbmm($[{k}], {x}, $[len({x}), {x}.shape[-1], {k}])
t.tensordot({x}, {y}, ([{d}], [{d}]))
t.einsum("{...ij,...kj->...ki ~ i...,i...->... ~ ij,ij->j ~ bij,bik->jk ~ ij,kj->i}", {x}, {y})
F.linear({x}, $[{k}, {x}.shape[-1]], $[{k}])
F.conv1d({x}, $[{k}, {x}.shape[-2] or 1, 2], stride={1 ~ 2})
F.conv3d({x}, $[{k}, {x}.shape[-4] or 1, 2, 1, 2], $[{k}], stride={1 ~ 2}, padding=1)
F.conv_transpose3d({x}, $[{x}.shape[-4], {k}, 1, 2, 2], stride=(1, 2, 1))
{v} = {x}.clone(); {v}.scatter_add_({d}, {i}, {y})
{v} = {x}.clone(); {v}.index_add_({d}, {p}, {y}.index_select({d}, {p}))
{v} = {x}.clone(); {v}.{addcmul_ ~ lerp_}({y}, {z})
{v} = {x}.clone(); {v}.addmm_({y}, $[{x}.shape[-1], {x}.shape[-1]])
{v} = {x}.clone(); {v}.pow_({k})
{v} = {x}.clone(); {v} **= 2
"""

# Either zero may win a tie with the other.
EXTREMES = """
{x}.{sign ~ frac ~ relu}()
t.{maximum ~ minimum ~ fmax ~ fmin}({x}, {w})
t.{heaviside ~ isclose}({x}, {y})
t.{floor_divide ~ remainder ~ fmod}({x}, {y}.abs() + 1)
t.{remainder ~ fmod}({x}, -{k})
{x} {// ~ %} {k}
7 {// ~ %} ({x}.abs() + 1)
t.div({x}, {y}.abs() + 1, rounding_mode="{floor ~ trunc}")
{x}.clamp({y}, {z})
{x}.clamp({min ~ max}={k} - 2)
{x}.clamp_{min ~ max}({y})
{x}.clamp({min ~ max}={w})
F.{relu ~ relu6 ~ hardtanh}({x} * 4)
F.leaky_relu({x}, 0.25)
F.prelu({x}, $[1])
{x}.{amax ~ amin}({d})
{x}.{max ~ min}({d}).values
{x}.{max ~ min ~ median}()
{x}.unique().detach()
{x}.detach().aminmax(dim={d})[{0 ~ 1}]
{x}.detach().topk({k}, {d}, largest={True ~ False}).values
{x}.detach().kthvalue({k}, {d}).values
{x}.detach().clone().median({d}).values
F.max_pool{1 ~ 2 ~ 3}d({x}, {k} + 1, {k}, 1, ceil_mode={True ~ False})
F.adaptive_max_pool{1 ~ 2 ~ 3}d({x}, {k})
{v} = {x}.clone(); {v}.narrow({d}, 1, {n} - 1).{relu_ ~ sign_ ~ frac_}()
{v} = {x}.clone(); {v}.{clamp_ ~ clip_}(-1, 1)
{v} = {x}.clone(); {v}.{clamp_min_ ~ clamp_max_ ~ floor_divide_ ~ remainder_ ~ fmod_}({k})
{v} = {x}.clone(); {v} {//= ~ %=} {k}
"""

# `x / (x * x + 4) + 0.5` is between 0.25 and 0.75.
FUNCTIONS = """
{x}.{exp ~ exp2 ~ expm1 ~ erf ~ erfc ~ sigmoid ~ sin ~ cos ~ atan ~ sinh ~ cosh ~ tanh ~ asinh}()
({x} * {x} + 1.5).{sqrt ~ log ~ log2 ~ log10 ~ log1p ~ acosh}()
({x} / ({x} * {x} + 4) + 0.5).{erfinv ~ tan ~ asin ~ acos ~ atanh}()
{x}.{deg2rad ~ rad2deg}()
{x} {+ ~ -} 0.5
({x} * {x} + 1) ** {0.5 ~ -1 ~ -1.5}
1.5 ** {x}
F.{gelu ~ silu ~ mish ~ softplus ~ logsigmoid ~ sigmoid ~ tanh}({x})
F.gelu({x}, approximate="tanh")
{v} = {x}.clone(); {v}.select({d}, 0).{tanh_ ~ exp_ ~ exp2_ ~ expm1_ ~ sigmoid_ ~ erf_ ~ erfc_}()
{v} = {x}.clone(); {v}.{sin_ ~ cos_ ~ atan_ ~ sinh_ ~ cosh_}()
{v} = {x} * {x} + 1.5; {v}.{sqrt_ ~ log_ ~ log2_ ~ log10_ ~ log1p_}()
{v} = {x} / ({x} * {x} + 4) + 0.5; {v}.{erfinv_ ~ tan_ ~ asin_ ~ acos_}()
"""

# At and beyond the edges of their domains, if the program may leave the finite numbers.
KINKED_FUNCTIONS = """
F.{elu ~ selu ~ hardswish}({x})
F.hardsigmoid({x}.float())
t.hypot({x}, {y} + 0.125)
t.atan2({x} + 0.125, {y})
{x}.{sqrt ~ log ~ log1p ~ asin ~ acosh ~ atanh ~ erfinv}()
"""

KINKED_FORMULAS = """
F.l1_loss({x}, {y}, reduction="{none ~ mean}")
F.smooth_l1_loss({x}, {y}, beta=0.7, reduction="{none ~ mean}")
F.huber_loss({x}, {y}, delta=1.3, reduction="{none ~ mean}")
{x}.norm({1 ~ 2 ~ 3 ~ float("inf")}, {d})
t.linalg.{norm ~ vector_norm}({x}, dim={d})
t.dist({x}, {y} + 0.125)
F.pairwise_distance({x}, {y} + 0.125)
F.triplet_margin_loss({x}, {y} + 0.125, {z} - 0.125, 0.3)
t.cdist({x}.nan_to_num(np.nan, 1, -1), {y}.nan_to_num(np.nan, 1, -1) + 0.125, 2)
t.cdist({x}, {y} + 0.125, 1)
F.normalize({x} + 0.125, dim={d})
{F ~ t}.cosine_similarity({x} + 0.125, {y} + 0.125, {d})
{x}.clamp(-1, 1).{prod ~ cumprod}({d})
{x}.logcumsumexp({d})
{x}.std({d})
t.std_mean({x}, {d})[0]
"""

FORMULAS = """
({x} / ({x} * {x} + 4) + 0.5).logit()
({x} * {x} + 1.5).{rsqrt ~ rsqrt_}()
({x} * {x} + 1) ** {y}.sin()
3 / ({x} * {x} + 1)
{x}.addcdiv({y}, {z} * {z} + 1)
t.logaddexp({x}, {y})
t.xlogy({x}, {y} * {y} + 1)
F.glu({x}, {d})
{x}.{mean ~ nanmean ~ var ~ logsumexp ~ softmax ~ log_softmax}({d})
F.{softmax ~ log_softmax}({x}, {d})
{x}.{mean ~ var ~ logsumexp}(({d}, {e}), keepdim=True)
t.var_mean({x}, {d}, correction=0)[0]
t.var_mean({x}.nan_to_num(1, 2, 3), {d})[1]
t.linspace(-1, {k}, {n}, dtype={x}.dtype) if {x}.is_floating_point() else {x} / 3
F.layer_norm({x}, {x}.shape[-1:], $[{x}.shape[-1]], $[{x}.shape[-1]], eps=0.5)
F.rms_norm({x}, {x}.shape[-1:], $[{x}.shape[-1]], eps=0.5)
F.group_norm({x}, {k}, $[{x}.shape[1]], $[{x}.shape[1]], eps=0.5)
F.batch_norm({x}, None, None, $[{x}.shape[1]], $[{x}.shape[1]], True, eps=0.5)
F.batch_norm({x}, $[{x}.shape[1]].detach(), $[{x}.shape[1]].detach().square(), eps=0.5)
F.instance_norm({x}, eps=0.5)
F.avg_pool{1 ~ 2 ~ 3}d({x}, {k} + 1, {k}, 1, ceil_mode=True, count_include_pad={True ~ False})
F.avg_pool{1 ~ 2 ~ 3}d({x}, {k})
F.adaptive_avg_pool{1 ~ 2 ~ 3}d({x}, {k} + 1)
F.interpolate({x}, size={k} * 3, mode="{bicubic ~ area}")
F.interpolate({x}.nan_to_num(np.nan, 1, -1), size={k} * 3, mode="{linear ~ bilinear}")
F.interpolate({x}, scale_factor=2, mode="{linear ~ bilinear}", align_corners=True)
F.scaled_dot_product_attention($[*{x}.shape[:-1], 4], *[$[{x}.shape[-1], 4]] * 2, {x})
F.scaled_dot_product_attention(*[$[2, {x}.shape[-1], 4]] * 3, {x}.masked_fill({b}, -np.inf)[0])
F.mse_loss({x}, {y}, reduction="{none ~ mean ~ sum}")
F.binary_cross_entropy({x}.sin() * 0.4 + 0.5, {y}.detach().sigmoid())
F.binary_cross_entropy_with_logits({x}, {y}.sigmoid())
F.kl_div({x}, $[*{x}.shape].sigmoid(), reduction="batchmean")
F.{nll_loss ~ cross_entropy}({x}.movedim({d}, 1), {i}.movedim({d}, 1)[:, 0], ignore_index={k})
F.cross_entropy({x}.movedim({d}, 1), {i}.movedim({d}, 1)[:, 0], label_smoothing=0.25)
F.cross_entropy({x}, {y}.softmax(1), reduction="none")
{v} = {x}.clone(); {v}.addcdiv_({y}, {z} * {z} + 1)
"""

# These are bodies of `lambda t, x`.
UNIFORM_DRAWS = """
t.rand(x.shape, dtype=x.dtype)
t.{rand_like ~ bernoulli}(x * x / (x * x + 1))
t.randint(-{k}, {9 ~ 1000}, x.shape)
t.randint_like(x, 2, 7)
t.randperm(x.shape[{d}])
t.multinomial(x * x + 1, {k}, replacement={True ~ False})
x.clone().{uniform_(-2, 2) ~ bernoulli_(0.25)}
(y := x.clone(), y.transpose({d}, {e})[..., ::2].{uniform_ ~ bernoulli_}())[0]
"""

OTHER_DRAWS = """
t.randn(x.shape, dtype=x.dtype)
t.randn_like(x)
t.normal(x, {k})
x.clone().{normal_(1, 2) ~ exponential_(2)}
"""

DROPOUTS = """
dropped(t, "{dtype}", lambda F, x: F.dropout{ ~ 1d ~ 2d ~ 3d}(x, {0.5 ~ 0.75}), {x})
"""

# Where these take a NaN or give what is not finite, a gradient is an accident of the formula.
NO_GRADIENT_AT_NAN = re.compile(
    r"copysign|rounding_mode|\.(max|min|median)\(\)|max_pool|[.s]elu\(|hards|acosh|norm\(\d|inf\"|dist|triplet"
    r"|prod|nanmean|hardtanh|relu6|clamp.min.v"
)


def _draws(bodies: str) -> str:
    call = 'drawn(t, "{{dtype}}", lambda t, x: {}, {{x}})'
    return "\n".join(map(call.format, bodies.strip().splitlines()))


VIEWS = templates(Rounds.BY_IEEE, ALIASES)
OPS = [
    *VIEWS,
    *templates(Rounds.BY_IEEE, MOVES),
    *templates(Rounds.BY_IEEE, ARITHMETIC),
    *templates(Rounds.BY_IEEE, DECISIONS, jumps=True),
    *templates(Rounds.BY_IEEE, SIGNS, jumps=True, reads_signs=True),
    *templates(Rounds.IF_LONG, SUMS),
    *templates(Rounds.IF_LONG, EXTREMES, jumps=True),
    *templates(Rounds.ONCE, FUNCTIONS),
    *templates(Rounds.ONCE, KINKED_FUNCTIONS, jumps=True),
    *templates(Rounds.OFTEN, KINKED_FORMULAS, jumps=True),
    *templates(Rounds.OFTEN, FORMULAS),
]
DRAWS = [
    *templates(Rounds.BY_IEEE, _draws(UNIFORM_DRAWS), jumps=True),
    *templates(Rounds.OFTEN, _draws(OTHER_DRAWS), jumps=True),
    *templates(Rounds.IF_LONG, DROPOUTS),
]
