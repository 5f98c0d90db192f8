"""Programs of three free sizes, written once for aakaar and for PyTorch.

Each takes the library, a function that gives a leaf of some shape, and the sizes.
"""


def strided_convolutions(library, leaf, batch, height, width):
    F = library.nn.functional
    x = F.conv2d(leaf(batch, 3, height + 14, width + 14), leaf(4, 3, 3, 3), leaf(4), 2, 1).tanh()
    x = F.conv2d(x, leaf(6, 2, 3, 3), None, 2, 1, groups=2) + F.conv2d(x, leaf(6, 4, 1, 1), None, 2)
    return x.mean((2, 3))


def transposed_convolution(library, leaf, batch, height, width):
    x = leaf(batch, 2, height, width)
    return library.nn.functional.conv_transpose2d(x, leaf(2, 3, 3, 3), leaf(3), 2, 1, 1)


def pooling(library, leaf, batch, height, width):
    F = library.nn.functional
    x = F.max_pool2d(leaf(batch, 2, height + 8, width + 8), 3, 2, 1)
    return F.adaptive_avg_pool2d(F.avg_pool2d(x, 2), 1)


def norms(library, leaf, batch, height, width):
    F, x = library.nn.functional, leaf(batch, 4, height, width)
    x = F.batch_norm(x, None, None, leaf(4), leaf(4), training=True)
    return F.group_norm(x.tanh(), 2, leaf(4), leaf(4)).flatten(1)


def resizing(library, leaf, batch, height, width):
    x = leaf(batch, 2, height, width)
    return library.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")


def attention(library, leaf, batch, queries, keys):
    q, k, v = leaf(batch, 4, queries, 8), leaf(batch, 2, keys, 8), leaf(batch, 2, keys, 8)
    return library.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


def causal_block(library, leaf, batch, length, _):
    F = library.nn.functional
    parts = F.linear(F.layer_norm(leaf(batch, length, 8), (8,)), leaf(24, 8), leaf(24)).split(8, 2)
    q, k, v = (part.view(batch, length, 2, 4).transpose(1, 2) for part in parts)
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return F.linear(y.transpose(1, 2).reshape(batch * length, 8), leaf(9, 8)).log_softmax(1)


def joined_and_shifted(library, leaf, rows, left, right):
    joined = library.cat([leaf(rows, left, 8), leaf(rows, right, 8)], 1)
    return (joined[:, 1:] * joined[:, :-1]).cumsum(1).sum(0)


def regrouped(library, leaf, a, b, c):
    x = leaf(a, b, c).permute(2, 0, 1).contiguous().view(b, a * c).tanh()
    return x.reshape(b * a, c).t() @ leaf(a * b, 9)


PROGRAMS = [
    strided_convolutions,
    transposed_convolution,
    pooling,
    norms,
    resizing,
    attention,
    causal_block,
    joined_and_shifted,
    regrouped,
]
