"""The table of calls: one expression a row, which PyTorch and aakaar both evaluate.

`t` is the library and `F` its `nn.functional`. `operands.py` has the other names.
"""

import ast


def _rows(text):
    return [row.strip() for line in text.splitlines() for row in line.split(";") if row.strip()]


def _each(template, names):
    return [template.format(name) for name in names.split()]


_UNARY = "abs atan ceil cos cosh erf erfc exp exp2 expm1 floor frac neg relu round sigmoid sign sin"
_UNARY += " sinh square tan tanh trunc nan_to_num"
_OF_SHARES = "acos asin erfinv log log10 log1p log2 reciprocal rsqrt sqrt"
_BINARY = "add sub mul div true_divide floor_divide fmod remainder copysign"
_BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
_LOGICAL = "logical_and logical_or logical_xor"

POINTWISE = [
    *_each("x.{}()", f"{_UNARY} absolute arctan negative deg2rad rad2deg signbit"),
    *_each("x.{}()", "isfinite isinf isnan isneginf isposinf"),
    *_each("p.{}()", f"{_OF_SHARES} arccos arcsin atanh logit"),
    *_each("x.{}(p)", f"{_BINARY} subtract multiply divide atan2 arctan2 hypot logaddexp xlogy"),
    *_each("x.{}(y)", "maximum minimum fmax fmin isclose eq ne lt le gt ge not_equal less"),
    *_each("x.{}(y)", "less_equal greater greater_equal"),
    *_each("i.{}(j)", _BITWISE),
    *_each("a.{}(b)", _LOGICAL),
    *_each("F.{}(x)", "elu gelu glu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish"),
    *_each("F.{}(x)", "relu relu6 selu sigmoid silu softplus tanh"),
    *_rows("""
    (p + 1).acosh(); x.asinh(); p.pow(y); p ** 2.5; x ** 3; 2 ** x; 1 - x; x + v; x * u[:, None]
    x + y.t().contiguous().t(); points * w(3); points / points2[:, :1]; image * w(32, 1, 1)
    i.bitwise_not(); a.logical_not(); x.heaviside(y); x.lerp(y, p); x.addcmul(y, z); x.addcdiv(y, p)
    x.clamp(-1, 1); x.clip(-1, 1); x.clamp_min(0); x.clamp_max(0); t.where(a, x, y)
    x.masked_fill(a, 0); x.masked_fill(keep[:, None], 0); F.gelu(x, approximate="tanh")
    F.prelu(image, w(32)); peaked.exp(); peaked.sigmoid(); peaked.sin(); F.silu(peaked)
    t.allclose(x, x); t.equal(x, x); x.round(decimals=2)
    """),
]

IN_PLACE = [
    *_each("x.clone().{}_()", f"{_UNARY} zero tril triu"),
    *_each("p.clone().{}_()", _OF_SHARES),
    *_each("x.clone().{}_(p)", f"{_BINARY} copy"),
    *_each("i.clone().{}_(j)", _BITWISE),
    *_each("a.clone().{}_(b)", _LOGICAL),
    *_each("x.clone().{}_(0.5)", "clamp clip clamp_min clamp_max fill fill_diagonal"),
    *_each("x.clone().{}_(y, p)", "addcmul addcdiv lerp"),
    *_rows("""
    i.clone().bitwise_not_(); a.clone().logical_not_(); p.clone().pow_(y)
    x.clone().masked_fill_(a, 0); x.clone().masked_scatter_(a, y); state.clone().addmm_(x, tall)
    x.clone().index_add_(0, rows, y); x.clone().index_copy_(0, order, y)
    x.clone().index_fill_(0, rows, 1); x.clone().index_put_((order,), y)
    x.clone().scatter_(1, across, y); x.clone().scatter_add_(0, down, y)
    """),
]

TYPES = [
    *_each("x.{}()", "double half bfloat16 long int short bool"),
    *_each("{}.float()", "x64 x16 xbf i i32 i8 a"),
    *_each("x64.{}()", "exp sin tanh sigmoid erf sum std argmax"),
    *_each("{}.sum()", "x16 xbf i i32 i8 a"),
    *_each("{}.amax(1)", "x64 x16 xbf i i32 i8"),
    *_each("{}.softmax(1)", "x64 x16 xbf"),
    *_each("F.gelu({})", "x64 x16 xbf"),
    *_each("F.layer_norm({}, (C,))", "x64 x16 xbf"),
    *_each("{0}[:128] @ {0}.t()", "x64 xbf i"),
    *_each("{}.t().contiguous()", "x64 xbf i8"),
    *_rows("""
    i.byte(); i.char(); x.to(t.float64); x.type(t.int32); x.type_as(x64); p64.log(); p64.sqrt()
    p64 ** y64; x64 * y64; x16 * y16; xbf * ybf; xbf.exp(); i + j; i * j; i // j; i % j; i // 7
    i % 7; i / j; i ** 2; i == j; i32 * j32; i32 // j32; i32 % 7; i8 + j8; i8 > j8; a & b; ~a
    i8.clamp(9, 99); pixels.permute(0, 3, 1, 2).contiguous(); pixels.permute(0, 3, 1, 2) / 255
    """),
]

_REDUCTIONS = "sum mean amax amin argmax argmin std var"
REDUCTIONS = [
    *_each("x.{}()", f"{_REDUCTIONS} max min aminmax norm nansum nanmean count_nonzero trace"),
    *_each("x.{}(1)", f"{_REDUCTIONS} max min logsumexp softmax log_softmax"),
    *_each("x.{}(0)", "sum amax argmax var max logsumexp softmax"),
    *_each("points.{}(1)", "sum max argmax std softmax"),
    *_each("points.{}(0)", "sum max std softmax"),
    *_each("cube.{}(1)", "sum max var softmax"),
    *_each("image.{}((0, 2, 3))", "sum var amax"),
    *_each("a.{}", "any() all() any(1) all(0) sum(1)"),
    *_rows("""
    (x / 99 + 1).prod(1); t.std_mean(x, 1); t.var_mean(x, 0); x.dist(y); x.norm(dim=1); x.norm(1)
    t.linalg.norm(x); t.linalg.vector_norm(x, 3, 1); points.norm(dim=1); image.mean((2, 3))
    cube.sum((0, 2)); photo.mean(1); photo.argmax(1); image.argmax(1); x.t().sum(1); x[:, ::2].sum()
    flat[: R * C // 10 * 10].view(-1, 10).softmax(1); flat[: R * C // 20 * 20].view(-1, 20).sum(1)
    flat[: R * C // 10 * 10].view(-1, 10).argmax(1); peaked.softmax(1); peaked.logsumexp(1)
    F.softmax(image, 1); F.log_softmax(x, 0); F.normalize(x); F.cosine_similarity(x, y)
    F.pairwise_distance(x, y); t.cdist(state, state); t.cdist(points[:R], points2[:C])
    """),
]

ORDER = _rows("""
    x.sort(dim=1, stable=True).values; across.argsort(1); flat.sort(stable=True).values
    x.topk(5).values; x.median(); x.logcumsumexp(1)
    x.median(1).values; x.kthvalue(3).values; x.cumsum(1); x.cumsum(0); flat.cumsum(0); i.cumsum(1)
    (x / 99 + 1).cumprod(1); x.cummax(1); x.cummin(0); i.unique(); a.nonzero(); a.argwhere()
    x.masked_select(a); x[a]; x[keep]; x.masked_scatter(a, y); nodes.bincount()
    t.isin(i, rows[:9])
    t.bucketize(p, t.arange(64) / 64); t.searchsorted(t.arange(C) / C, p)
    x.repeat_interleave(rows % 3, 0)
""")

VIEWS = _rows("""
    x.t(); x.T; x.mT; x.transpose(0, 1); x.swapaxes(0, 1); x.swapdims(0, 1); cube.permute(2, 0, 1)
    cube.movedim(0, 2); cube.moveaxis(0, 2); x.view(-1); x.reshape(-1); x.ravel(); cube.flatten(1)
    flat.unflatten(0, (R, C)); flat.view_as(x); flat.reshape_as(x); x.unsqueeze(0).squeeze()
    v.expand(R, C); v.expand_as(x); v.broadcast_to((R, C)); t.broadcast_tensors(x, v); x[1:, ::2]
    x.narrow(1, 1, 4); x.select(0, 1); x.diagonal(); x.unfold(1, 4, 2); x.chunk(4); x.split(R // 2)
    x.tensor_split(3); points.unbind(1); t.atleast_1d(v); t.atleast_2d(v); x.detach()
    t.meshgrid(u, v, indexing="ij"); x.clone().t_(); x.clone().transpose_(0, 1)
    x.clone().unsqueeze_(0).squeeze_()
""")

MOVEMENT = [
    *_each('F.pad(image, (2, 2, 2, 2), "{}")', "constant reflect replicate circular"),
    *_each('F.pad(signal, (7, 7), "{}")', "reflect replicate"),
    *_each("t.{}([x, y, z])", "cat concat concatenate stack hstack vstack"),
    *_rows("""
    x.clone(); x.t().contiguous(); image.permute(0, 2, 3, 1).contiguous(); points.t().contiguous()
    photo.permute(0, 2, 3, 1).contiguous(); query.transpose(1, 2).contiguous(); x[:, ::2].clone()
    cube.permute(2, 1, 0).contiguous(); t.stack([x, y], -1); t.cat([points, points2], 1)
    x.flip(0); x.flip(1); photo.flip(3); points.flip(1); x.roll(3, 0); x.roll(3, 1); x.roll(3)
    image.roll((3, 3), (2, 3)); v.repeat(R, 1); x.repeat(1, 2); x.tile((2, 1)); points.repeat(1, 2)
    x.repeat_interleave(2, 0); x.repeat_interleave(2, 1); x.tril(); x.triu(1); v.diag(); x.diag()
    state[:64].diag_embed(); x.diff(); F.pad(x, (1, 2), value=1); F.pixel_shuffle(image, 2)
    F.pixel_unshuffle(image[..., : S // 2 * 2, : S // 2 * 2], 2); F.unfold(photo, 3, padding=1)
    F.unfold(image, 4, stride=4); x.unfold(1, 4, 2).sum(2)
    """),
]

INDEXING = _rows("""
    x[rows]; x[:, columns]; x[rows, labels]; flat[anywhere]; points[nodes]; x.index_select(0, rows)
    x.index_select(1, columns); x.gather(1, across); x.gather(0, down); x.gather(1, labels[:, None])
    x.take(anywhere); x.take_along_dim(across, 1); x.scatter(1, across, y); x.scatter(1, across, 2)
    x.scatter(1, labels[:, None], 1); x.scatter_add(1, across, y); x.scatter_add(0, down, y)
    x.scatter_add(0, rows[:, None].expand(R, C), y); x.index_add(0, rows, y)
    x.index_add(1, columns, y); flat.index_add(0, anywhere, flat)
    t.zeros(R, 3).index_add(0, nodes, points); x.index_copy(0, order, y); x.index_fill(0, rows, 1)
    x.index_fill(1, columns, 1); x.index_put((order,), y); x.index_put((rows, labels), u, True)
    x.index_put((a,), t.tensor(0.0)); F.embedding(words, w(5000, 256)); F.embedding(i, w(60, 4))
    F.embedding(words, w(5000, 256), padding_idx=0); F.one_hot(labels, C); F.one_hot(classes, 32)
""")

CREATION = [
    *_each("t.{}(R, C)", "zeros ones eye"),
    *_each("t.{}_like(x)", "zeros ones"),
    *_each("x.new_{}(R, C)", "zeros ones"),
    *_rows("""
    t.full((R, C), 2.5); t.full_like(x, 2); x.new_full((R, C), 2); t.empty(R, C).zero_()
    t.empty_like(x).zero_(); x.new_empty(R, C).zero_(); t.arange(R * C); t.linspace(0, 1, R * C)
    """),
]

RANDOM = [
    *_each("x.clone().{}_()", "uniform normal bernoulli exponential"),
    *_rows("""
    t.rand(R, C); t.randn(R, C); t.randint(0, 100, (R, C)); t.rand_like(x); t.randn_like(x)
    t.randint_like(i, 100); t.randn(R, C, dtype=t.float64); t.normal(x, p); p.bernoulli()
    t.randperm(R * C // 4); p.multinomial(1); p.multinomial(8); p.multinomial(64, True)
    t.nn.init.trunc_normal_(x.detach().clone()); t.nn.init.kaiming_normal_(x.detach().clone())
    t.nn.init.orthogonal_(state.detach().clone())
    F.dropout(x); F.dropout1d(signal); F.dropout2d(image); F.dropout3d(volume)
    """),
]

PRODUCTS = _rows("""
    x @ tall; x.mm(tall); x.t().matmul(state); state.addmm(x, tall); x.mv(v); u @ x; u.addmv(x, v)
    flat.dot(flat); x[:128].inner(y); u.outer(v); points @ w(3, 3); points.t() @ points2
    cube.bmm(cube.mT); w(20, 20).baddbmm(cube, cube.mT); query @ key.mT; cube.mT @ cube
    flat[: R * C // 16 * 16].view(-1, 4, 4) @ flat[: R * C // 16 * 16].view(-1, 4, 4)
    t.tensordot(image, w(32, 24), ([1], [0])); t.einsum("bhid,bhjd->bhij", query, key)
    t.einsum("ij,ij->i", x, y); t.einsum("bchw,bdhw->bcd", image, image2)
    F.linear(tokens, w(512, 128), w(512)); F.linear(state, w(10, 128), w(10))
    F.linear(state, w(1, 128)); F.linear(points, w(32, 3), w(32))
    F.scaled_dot_product_attention(query, key, value)
    F.scaled_dot_product_attention(query, key, value, is_causal=True)
    F.scaled_dot_product_attention(query, key, value, x[: 2 * S, : 2 * S])
""")

CONVOLUTIONS = _rows("""
    F.conv1d(signal, w(32, 32, 3), w(32), padding=1); F.conv1d(signal, w(16, 32, 5), dilation=4)
    F.conv1d(signal, w(32, 1, 15), groups=32); F.conv1d(flat[None, None], w(8, 1, 16), stride=8)
    F.conv1d(flat[None, None], w(1, 1, 9)); F.conv2d(image, w(32, 32, 3, 3), w(32), padding=1)
    F.conv2d(image, w(64, 32, 1, 1)); F.conv2d(image, w(32, 32, 3, 3), stride=2)
    F.conv2d(image, w(3, 32, 3, 3), padding=1); F.conv2d(image, w(1, 32, 1, 1))
    F.conv2d(image, w(32, 1, 3, 3), groups=32); F.conv2d(image, w(64, 1, 3, 3), groups=32)
    F.conv2d(image, w(32, 8, 3, 3), groups=4); F.conv2d(image, w(24, 8, 3, 3), groups=4)
    F.conv2d(image, w(32, 2, 3, 3), groups=16); F.conv2d(photo, w(16, 3, 3, 3), padding=1)
    F.conv2d(photo, w(32, 3, 7, 7), stride=2, padding=3); F.conv2d(photo, w(96, 3, 8, 8), stride=8)
    F.conv2d(photo, w(3, 1, 5, 5), groups=3); F.conv2d(photo[:, :1], w(1, 1, 3, 3))
    F.conv3d(volume, w(16, 16, 3, 3, 3), padding=1); F.conv3d(volume, w(32, 16, 2, 2, 2), stride=2)
    F.conv3d(volume, w(16, 1, 3, 3, 3), groups=16); F.conv3d(volume[:, :1], w(16, 1, 3, 3, 3))
    F.conv_transpose1d(signal, w(32, 16, 8), stride=4); F.conv_transpose2d(image, w(32, 16, 3, 3))
    F.conv_transpose2d(image, w(32, 16, 4, 4), stride=2, padding=1)
    F.conv_transpose2d(image, w(32, 16, 2, 2), stride=2)
    F.conv_transpose2d(image, w(32, 3, 4, 4), stride=2, padding=1)
    F.conv_transpose3d(volume, w(16, 8, 2, 2, 2), stride=2)
""")

RESIZING = [
    *_each("F.{}_pool1d(signal, 2)", "max avg adaptive_max adaptive_avg"),
    *_each("F.{}_pool2d(image, 2)", "max avg adaptive_max adaptive_avg"),
    *_each("F.{}_pool3d(volume, 2)", "max avg adaptive_max adaptive_avg"),
    *_each("F.{}_pool2d(image, 3, 2, 1)", "max avg"),
    *_each("F.adaptive_{}_pool2d(image, 7)", "max avg"),
    *_each("F.adaptive_{}_pool2d(image, 1)", "max avg"),
    *_each('F.interpolate(image, scale_factor=2, mode="{}")', "nearest bilinear"),
    *_each('F.interpolate(photo, (100, 150), mode="{}")', "nearest bilinear bicubic area"),
    *_rows("""
    F.max_pool2d(image, 5, 1, 2); F.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
    F.avg_pool1d(signal, 25, 1); F.interpolate(signal, scale_factor=2, mode="linear")
    F.interpolate(volume, scale_factor=2, mode="trilinear")
    """),
]

LAYERS = [
    *_each("F.{}_loss(x, y)", "mse l1 smooth_l1 huber"),
    *_each("nn.{}(128, 64)(tokens)[0]", "RNN GRU LSTM"),
    *_each("nn.{}Cell(128, 64)(state)", "RNN GRU LSTM"),
    *_rows("""
    F.cross_entropy(x, labels); F.cross_entropy(x, labels, label_smoothing=0.1)
    F.cross_entropy(x, p); F.cross_entropy(image, classes); F.cross_entropy(points, nodes % 3)
    F.nll_loss(x, labels); F.binary_cross_entropy(p, q); F.binary_cross_entropy_with_logits(x, p)
    F.kl_div(x, p, reduction="batchmean"); F.triplet_margin_loss(x, y, z)
    F.layer_norm(x, (C,), v, v)
    F.rms_norm(x, (C,), v); F.group_norm(image, 8, w(32), w(32)); F.instance_norm(image)
    F.batch_norm(image, None, None, w(32), w(32), True); F.batch_norm(x, None, None, v, v, True)
    F.batch_norm(x, v.detach(), v.detach().abs() + 1); nn.BatchNorm2d(32)(image)
    nn.MultiheadAttention(128, 4, batch_first=True)(tokens, memory, memory)
    nn.TransformerEncoderLayer(128, 4, 256, 0.0, batch_first=True)(tokens)
    nn.TransformerDecoderLayer(128, 4, 256, 0.0, batch_first=True)(tokens, memory)
    nn.Transformer(128, 4, 1, 1, 256, 0.0, batch_first=True)(tokens, memory)
    """),
]

# Common ops on uncommon shapes and strides.
SHAPES = _rows("""
    x.t().softmax(1); F.layer_norm(x.t(), (R,)); x.t().exp() + y.t(); x.t() + x.t().contiguous()
    x[:, ::2] + y[:, ::2]; points[:, 0] * points[:, 1]; points[:, :2].contiguous(); x.t().argmax(1)
    F.layer_norm(image.permute(0, 2, 3, 1), (32,)); F.layer_norm(signal.mT, (32,))
    F.layer_norm(flat[: R * C // 8 * 8].view(-1, 8), (8,)); (image * image2).sum(1)
    (image.permute(0, 2, 3, 1) * w(32)).sum(3); F.linear(image.permute(0, 2, 3, 1), w(32, 32))
    F.linear(signal.mT, w(4, 32)); (points[:R, None] - points2[: C // 4]).norm(dim=2)
    (state[:, None, :16] * state[: C // 16, :16]).tanh().sum(2); points.t().contiguous().softmax(0)
    points.t().var(1); points.mean(0, True) - points; F.normalize(points); points.log_softmax(1)
    F.batch_norm(points, None, None, training=True); F.batch_norm(signal, None, None, training=True)
    F.batch_norm(photo, None, None, training=True); F.group_norm(image, 1); photo.std((0, 2, 3))
    pixels.float().mean(3); pixels.sum((1, 2)); pixels.flip(2); pixels[:, ::2, ::2].clone()
    pixels[..., [2, 1, 0]]; photo[:, [2, 1, 0]]; photo.transpose(2, 3).contiguous()
    volume.permute(0, 4, 3, 2, 1).contiguous(); volume.sum((2, 4)); cube.cumsum(1); cube.mean(1)
    flat.softmax(0); flat.argmax(); flat.logsumexp(0); F.layer_norm(flat, (R * C,)); flat.flip(0)
    flat[:: R // 4].clone(); flat.unfold(0, 16, 4).amax(1); flat[: R * 100].unfold(0, 100, 1).std(1)
    flat[: R * C // 9 * 9].view(-1, 3, 3) @ points[: R * C // 9, :, None]
    flat[: R * C // 64 * 64].view(-1, 8, 8).bmm(flat[: R * C // 64 * 64].view(-1, 8, 8).mT)
    state[:, None] @ state[..., None]; state[..., :32, None] * state[:, None, :32]; x[:2] @ y.t()
    x[:, :2] @ y[:2]; x[:8] @ tall; x.t()[:8] @ x[:, :8]; F.linear(xbf[:1], ybf); xbf.mv(ybf[0])
    t.einsum("bi,ij,bj->b", state, w(128, 128), state); t.einsum("bii->b", cube[..., :6, :6])
    t.einsum("bhid,ijd->bhij", query, key[0].transpose(0, 1))
    F.scaled_dot_product_attention(query[..., :1, :], key, value)
    F.scaled_dot_product_attention(query[..., :8], key[..., :8], value[..., :8])
    F.scaled_dot_product_attention(*[image.view(-1, 4, S, S)[..., :6, :16]] * 3)
    F.conv2d(image[:1, :, :4, :4].repeat(1, 8, 1, 1), w(256, 256, 3, 3), padding=1)
    F.conv2d(image, w(32, 32, 3, 3), padding=8, dilation=8); F.conv2d(image, w(16, 32, 7, 1))
    F.conv2d(image, w(32, 1, 7, 7), groups=32); F.conv2d(image, w(1, 32, 3, 3))
    F.conv2d(photo[:, :2], w(1, 2, 7, 7), padding=3); F.conv2d(photo, w(3, 3, 3, 3))
    F.conv2d(photo[:, :1], w(8, 1, 5, 5)); F.conv2d(tokens[:, None], w(100, 1, 4, 128))
    F.conv1d(tokens.mT, w(128, 128, 5)); F.conv1d(flat[None, None], w(256, 1, 256), stride=128)
    F.conv_transpose2d(image, w(32, 1, 4, 4), stride=2, groups=32)
    F.conv_transpose2d(image, w(32, 1, 4, 4), stride=2); F.max_pool2d(photo, 15, 1, 7)
    F.avg_pool2d(photo, 11, 1); F.avg_pool1d(signal, 100, 1)
    F.max_pool2d(image.permute(0, 2, 3, 1).contiguous().movedim(3, 1), 2)
    F.embedding(words % 2, w(2, 256)); F.embedding(words[:1], w(50000, 64)); x[rows][:, columns]
    x[rows[:, None], columns]; image[:, :, rows[:S] % S]; cube[rows[: R // 4] % 4, :, 1]
    points.gather(1, nodes[:, None] % 3); t.where(a, 1.0, 0.0); t.where(i > 9, i, j); (i == j).sum()
    (a & b).float().mean(); (x > 0).all(1); (i8 // 3).long(); (i32 << 3) ^ j32; i.float().sqrt()
""")

# An argument follows the size, and so changes with it.
ARGUMENTS = _rows("""
    F.max_pool1d(signal, S * 32); F.avg_pool2d(image, S); F.avg_pool1d(signal, S)
    F.max_pool1d(signal, S, S // 2); F.adaptive_avg_pool1d(signal, S + 1)
    x.unfold(1, S, S // 2) * 2; x[:64].unfold(1, 2 * S, 1).mean(2)
    F.interpolate(image, (S + 9, S - 3)); F.interpolate(image, (S + 9, S - 3), mode="bilinear")
    F.interpolate(image, scale_factor=S / 50, mode="bicubic"); F.pad(x, (0, 1100 - C))
    F.pad(x, (S, 1100 - C), value=-1); F.pad(signal, (S, 2 * S), "reflect"); x.roll(R // 7, 1)
    x[:, :: S // 2].clone(); x[:, S:] * 2; x.triu(S); x.diag(S // 2); state.repeat(B, 1)
    state.repeat_interleave(B, 0); x.topk(S).values; x.split(S)[1] * 2; t.stack(x.split(S)[:-1])
    p ** (S / 20); x.norm(S / 20); F.group_norm(signal.mT, S); F.one_hot(i % S, S)
    F.conv1d(flat[None, None, : R * 100], u[None, None, :S]); t.arange(0, R * C, B)
""")

GROUPS = {
    "pointwise": POINTWISE,
    "in_place": IN_PLACE,
    "types": TYPES,
    "reductions": REDUCTIONS,
    "order": ORDER,
    "views": VIEWS,
    "movement": MOVEMENT,
    "indexing": INDEXING,
    "creation": CREATION,
    "random": RANDOM,
    "products": PRODUCTS,
    "convolutions": CONVOLUTIONS,
    "resizing": RESIZING,
    "layers": LAYERS,
    "shapes": SHAPES,
    "arguments": ARGUMENTS,
}
ROWS = [row for rows in GROUPS.values() for row in rows]

# One library or the other does not differentiate these.
NO_GRADIENT = {"bernoulli", "floor_divide", "floor_divide_", "heaviside", "normal", "unique"}
NO_GRADIENT |= {"t_", "transpose_", "unsqueeze_"}


def ops_in(row):
    return {node.attr for node in ast.walk(ast.parse(row)) if isinstance(node, ast.Attribute)}


def names_in(row):
    return sorted({node.id for node in ast.walk(ast.parse(row)) if isinstance(node, ast.Name)})
