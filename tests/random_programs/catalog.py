"""The library's ops as templates, one to a line. `trial` fills them in, and PyTorch vets them.

    {x}      a tensor                      {d} {e}  two of its axes
    {y} {z}  others of its shape and type  {k}      1, 2 or 3
    {w}      one of any type, broadcast    {n}      the length of axis d
    {b}      a mask of its shape           {i}      positions along d, of its shape
    $[2, 3]  a new one of its type         {j} {p}  a list of positions along d; distinct ones
    {v}      the result, where it is built by writes

`A ~ B` in braces gives a template for each, as in `{x}.{sin ~ cos}()`.
"""

import re


def _expanded(text: str) -> list[str]:
    templates = []
    for line in text.strip().splitlines():
        if choice := re.search(r"\{([^{}]* ~ [^{}]*)\}", line):
            options = (line.replace(choice[0], option) for option in choice[1].split(" ~ "))
            templates += _expanded("\n".join(options))
        else:
            templates.append(line)
    return templates


# Continuous, and free of rounding while the numbers are short.
EXACT = _expanded("""
{x} {+ ~ - ~ *} {w}
t.{add ~ sub}({x}, {y}, alpha={k})
{x}.{square ~ neg ~ contiguous ~ ravel ~ t ~ squeeze ~ trace ~ diag ~ diag_embed}()
{x}.{float ~ double ~ half ~ bfloat16}() * 1
{x} ** {k}
{x}.addcmul({y}, {z}, value={k})
{x}.lerp({y}, {0.25 ~ 0.75})
{x}.lerp({y}, {z})
{x}.masked_fill({b}, {k})
t.where({b}, {x}, {k})
{x}.{sum ~ nansum ~ cumsum ~ flip ~ unsqueeze}({d})
{x}.diff(dim={d})
{x}.{mT ~ T}
{x}.{movedim ~ transpose ~ flatten}({d}, {e})
{x}.unflatten({d}, (-1, {k}))
{x}.view(-1)
{x}.broadcast_to(({k}, *{x}.shape))
t.broadcast_tensors({x}, {w})[1]
t.meshgrid({x}, $[{k}], indexing="{ij ~ xy}")[0]
t.{atleast_1d ~ atleast_2d}({x})
{x}.narrow({d}, {k}, {n} - {k})
{x}.select({d}, -{k})
{x}.{split ~ chunk ~ tensor_split}({k}, {d})[{0 ~ -1}]
{x}.unbind({d})[-1]
{x}.diagonal({k} - 2, {d}, {e})
{x}.roll({k}, {d})
{x}.roll(-{k})
{x}.unfold({d}, min({k}, {n}), {1 ~ 2})
t.{hstack ~ vstack}([{x}, {y}])
t.{cat ~ stack}([{x}, {y}, {x}], {d})
{x}.repeat({k}, *[2] * {x}.ndim)
{x}.tile(({k},))
{x}.repeat_interleave({k}, {d})
{x}.{tril ~ triu}({k} - 2)
{x}.gather({d}, {i})
{x}.take_along_dim({i}, {d})
{x}.scatter({d}, {i}, {k})
{x}.scatter_add({d}, {i}, {y})
{x}.index_select({d}, {j})
({x} * 1).index_add({d}, {j}, {y}.index_select({d}, {j}) * 1, alpha={k})
{x}.index_copy({d}, {p}, {y}.index_select({d}, {p}))
{x}.index_fill({d}, {j}, {k})
{x}.movedim({d}, 0).index_put(({j},), $[], accumulate={True ~ False})
{x}.take({j})
{x}[{b}]
{x}.masked_select({b})
{x}.masked_scatter({b}, {y})
F.embedding({j}, $[{n}, {k} * 7], padding_idx={None ~ 0})
F.one_hot({j}, {n})
{j}.bincount()
{x}.{mm ~ bmm ~ matmul}({y}.mT)
{x}.mv($[{x}.shape[-1]])
{x}.{dot ~ outer ~ inner}({y})
t.addmm($[{k}], {x}, $[{x}.shape[-1], {k}], beta=2, alpha=0.5)
t.addmv($[1], {x}, $[{x}.shape[-1]])
t.baddbmm($[{k}], {x}, $[len({x}), {x}.shape[-1], {k}])
t.tensordot({x} * 1, {y} * 1, ([{d}], [{d}]))
t.einsum("{...ij,...kj->...ki ~ i...,i...->... ~ ij,ij->j ~ bij,bik->jk}", {x}, {y})
F.pad({x}, ({k}, 1), "{reflect ~ replicate ~ circular}")
F.pad({x}, (1, {k}, 2, 0), "{reflect ~ replicate ~ constant}")
F.{pixel_shuffle ~ pixel_unshuffle}({x}, {k})
F.unfold({x}, ({k}, 2), padding=1, stride={1 ~ 2})
F.interpolate({x}, scale_factor={k})
t.{zeros ~ ones}_like({x}) + {x}.new_full((), {k})
t.eye({n}, {k}, dtype={x}.dtype)
{v} = {x}.clone(); {v}.diagonal(0, {d}, {e}).{add_ ~ mul_ ~ fill_}({k})
{v} = {x}.clone(); {v}.transpose({d}, {e}).{add_ ~ mul_ ~ copy_}({y}.transpose({d}, {e}))
{v} = {x}.clone(); {v}.chunk(2, {d})[-1].{zero_ ~ neg_ ~ square_}()
{v} = {x}.clone(); {v}.select({d}, -1).{sub_ ~ copy_}({y}.select({d}, 0))
{v} = {x}.contiguous().clone(); {v}.view(-1)[{k} :: 2] {= ~ *=} {k}
{v} = {x}.clone(); {v}[{b}] {= ~ +=} {k}
{v} = {x}.clone(); {v}.movedim({d}, -1)[..., {p}] {= ~ +=} {y}.movedim({d}, -1)[..., {p}]
{v} = {x}.clone(); {v}.masked_fill_({b}, {k})
{v} = {x}.clone(); {v}.fill_diagonal_({k})
{v} = {x}.clone(); {v}.scatter_add_({d}, {i}, {y})
{v} = {x}.clone(); {v}.index_add_({d}, {p}, {y}.index_select({d}, {p}))
{v} = {x}.clone(); {v}.{addcmul_ ~ lerp_}({y}, {z})
""")

# The value or the gradient jumps, so the operands must be exact.
ROUGH = _expanded("""
{x}.{abs ~ sign ~ floor ~ ceil ~ round ~ trunc ~ frac ~ relu ~ nan_to_num ~ signbit ~ bool}()
{x}.{isnan ~ isinf ~ isposinf ~ isneginf ~ isfinite ~ logical_not ~ bitwise_not}()
{x}.clamp(0, 100).to(t.{uint8 ~ int8 ~ int16 ~ int32 ~ int64})
t.{maximum ~ minimum ~ fmax ~ fmin ~ eq ~ ne ~ lt ~ le ~ gt ~ ge}({x}, {w})
t.{logical_and ~ logical_or ~ logical_xor ~ bitwise_and ~ bitwise_or ~ bitwise_xor}({x}, {w})
t.{heaviside ~ isclose ~ isin}({x}, {y})
t.copysign({x}, {y} + 0.125)
t.{floor_divide ~ remainder ~ fmod}({x}, {y}.abs() + 1)
t.{remainder ~ fmod}({x}, -{k})
t.div({x}, {y}.abs() + 1, rounding_mode="{floor ~ trunc}")
{x} {<< ~ >>} {k}
{x}.clamp({y}, {z})
{x}.clamp({min ~ max}={k} - 2)
F.{relu6 ~ hardtanh}({x} * 4)
F.leaky_relu({x}, 0.25)
F.prelu({x}, $[1])
{x}.{amax ~ amin ~ argmax ~ argmin ~ any ~ all ~ count_nonzero}({d})
{x}.{max ~ min ~ any ~ all ~ argmax ~ nonzero ~ argwhere ~ unique}()
{x}.{max ~ min ~ cummax ~ cummin}({d}).{values ~ indices}
{x}.detach().aminmax(dim={d})[{0 ~ 1}]
{x}.sort(dim={d}, stable=True, descending={True ~ False})[{0 ~ 1}]
{x}.argsort(dim={d}, stable=True)
{x}.detach().topk({k}, {d}, largest={True ~ False}).values
{x}.detach().kthvalue({k}, {d}).values
{x}.detach().median({d}).values
t.searchsorted({y}.sort().values.contiguous(), {x}.contiguous(), right={True ~ False})
t.bucketize({x}.contiguous(), $[{k} * 3].sort().values)
F.max_pool{1 ~ 2}d({x}, {k} + 1, {k}, 1, ceil_mode={True ~ False})
F.adaptive_max_pool{1 ~ 2}d({x}, {k})
{v} = {x}.clone(); {v}.narrow({d}, 1, {n} - 1).{relu_ ~ abs_ ~ floor_ ~ sign_}()
{v} = {x}.clone(); {v}.clamp_(-1, 1)
""")

# They jump, and they round.
ROUGH_AND_ROUNDED = _expanded("""
F.{elu ~ selu ~ hardswish}({x})
F.hardsigmoid({x}.float())
F.{l1_loss ~ smooth_l1_loss ~ huber_loss}({x}, {y}, reduction="{none ~ mean}")
{x}.norm({1 ~ 2 ~ 3 ~ float("inf")}, {d})
t.linalg.{norm ~ vector_norm}({x}, dim={d})
t.{dist ~ hypot}({x}, {y} + 0.125)
t.atan2({x} + 0.125, {y})
t.cdist({x}, {y} + 0.125, {1 ~ 2})
F.normalize({x} + 0.125, dim={d})
F.cosine_similarity({x} + 0.125, {y} + 0.125, {d})
{x}.clamp(-1, 1).{prod ~ cumprod}({d})
{x}.std({d})
t.std_mean({x}, {d})[0]
""")

SMOOTH = _expanded("""
{x}.{exp ~ exp2 ~ expm1 ~ erf ~ erfc ~ sigmoid ~ sin ~ cos ~ atan ~ sinh ~ cosh ~ tanh ~ asinh}()
{x}.{deg2rad ~ rad2deg}()
({x} * {x} + 1.5).{sqrt ~ rsqrt ~ log ~ log2 ~ log10 ~ log1p ~ reciprocal ~ acosh}()
({x}.sin() * 0.4 + 0.5).{logit ~ erfinv ~ tan ~ asin ~ acos ~ atanh}()
({x} * {x} + 1) ** {0.5 ~ -1 ~ -1.5}
({x} * {x} + 1) ** {y}.sin()
1.5 ** {x}
{x} / ({w} * {w} + 0.5)
{x}.addcdiv({y}, {z} * {z} + 1)
t.logaddexp({x}, {y})
t.xlogy({x}, {y} * {y} + 1)
F.{gelu ~ silu ~ mish ~ softplus ~ logsigmoid}({x})
F.gelu({x}, approximate="tanh")
F.glu({x}, {d})
{x}.{mean ~ nanmean ~ var ~ logsumexp ~ softmax ~ log_softmax}({d})
{x}.{mean ~ var ~ logsumexp}(({d}, {e}), keepdim=True)
t.var_mean({x}, {d}, correction=0)[{0 ~ 1}]
t.linspace(-1, {k}, {n}, dtype={x}.dtype) if {x}.is_floating_point() else {x} / 3
F.layer_norm({x}, {x}.shape[-1:], $[{x}.shape[-1]], $[{x}.shape[-1]], eps=0.5)
F.rms_norm({x}, {x}.shape[-1:], $[{x}.shape[-1]], eps=0.5)
F.group_norm({x}, {k}, $[{x}.shape[1]], $[{x}.shape[1]], eps=0.5)
F.batch_norm({x}, None, None, $[{x}.shape[1]], $[{x}.shape[1]], True, eps=0.5)
F.instance_norm({x}, eps=0.5)
F.avg_pool{1 ~ 2}d({x}, {k} + 1, {k}, 1, ceil_mode=True, count_include_pad={True ~ False})
F.avg_pool{1 ~ 2}d({x}, {k})
F.adaptive_avg_pool{1 ~ 2}d({x}, {k} + 1)
F.interpolate({x}, size={k} * 3, mode="{linear ~ bilinear ~ bicubic ~ area}")
F.interpolate({x}, scale_factor=2, mode="{linear ~ bilinear}", align_corners=True)
F.mse_loss({x}, {y}, reduction="{none ~ mean ~ sum}")
F.binary_cross_entropy({x}.sin() * 0.4 + 0.5, {y}.detach().sigmoid())
F.binary_cross_entropy_with_logits({x}, {y}.sigmoid())
F.kl_div({x}, {y}.sigmoid(), reduction="batchmean")
F.{nll_loss ~ cross_entropy}({x}.movedim({d}, 1), {i}.movedim({d}, 1)[:, 0], ignore_index={k})
F.cross_entropy({x}.movedim({d}, 1), {i}.movedim({d}, 1)[:, 0], label_smoothing=0.25)
F.cross_entropy({x}, {y}.softmax(1), reduction="none")
{v} = {x}.clone(); {v}.select({d}, 0).{tanh_ ~ exp_ ~ sigmoid_ ~ sin_}()
{v} = {x}.clone(); {v}.div_({y} * {y} + 1)
""")
