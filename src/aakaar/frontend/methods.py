"""Tensor's ops, by topic. Each is a function of a module beside this one, bound as a method."""

from aakaar.frontend import (
    arithmetic,
    constructors,
    contractions,
    creation,
    formulas,
    functions,
    indexing,
    joining,
    logic,
    masks,
    patterns,
    placing,
    products,
    randomness,
    reductions,
    sampling,
    scans,
    sorting,
    splitting,
    statistics,
    views,
    writes,
)
from aakaar.frontend.reshaping import becoming
from aakaar.frontend.writes import in_place


class Elementwise:
    __slots__ = ()

    add = arithmetic.add
    sub = arithmetic.sub
    mul = arithmetic.mul
    div = arithmetic.div
    true_divide = arithmetic.true_divide
    floor_divide = arithmetic.floor_divide
    remainder = arithmetic.remainder
    fmod = arithmetic.fmod
    pow = arithmetic.pow
    square = arithmetic.square
    reciprocal = arithmetic.reciprocal
    neg = arithmetic.neg
    abs = arithmetic.abs
    sign = arithmetic.sign
    floor = arithmetic.floor
    ceil = arithmetic.ceil
    round = arithmetic.round
    trunc = arithmetic.trunc
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clamp = arithmetic.clamp
    clamp_min = arithmetic.clamp_min
    clamp_max = arithmetic.clamp_max
    clip = arithmetic.clamp
    sqrt = functions.sqrt
    rsqrt = functions.rsqrt
    exp = functions.exp
    log = functions.log
    log1p = functions.log1p
    tanh = functions.tanh
    erf = functions.erf
    sin = functions.sin
    cos = functions.cos
    sigmoid = functions.sigmoid
    relu = functions.relu
    leaky_relu = functions.leaky_relu
    eq = logic.eq
    ne = logic.ne
    lt = logic.lt
    le = logic.le
    gt = logic.gt
    ge = logic.ge
    bitwise_and = logic.bitwise_and
    bitwise_or = logic.bitwise_or
    bitwise_xor = logic.bitwise_xor
    bitwise_not = logic.bitwise_not
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    logical_not = logic.logical_not
    isnan = logic.isnan
    isinf = logic.isinf
    isfinite = logic.isfinite
    masked_fill = logic.masked_fill
    isclose = logic.isclose
    allclose = logic.allclose
    equal = logic.equal
    exp2 = functions.exp2
    expm1 = functions.expm1
    log2 = functions.log2
    log10 = functions.log10
    logaddexp = functions.logaddexp
    xlogy = functions.xlogy
    erfc = functions.erfc
    erfinv = functions.erfinv
    tan = functions.tan
    asin = functions.asin
    acos = functions.acos
    atan = functions.atan
    atan2 = functions.atan2
    hypot = functions.hypot
    sinh = functions.sinh
    cosh = functions.cosh
    asinh = functions.asinh
    acosh = functions.acosh
    atanh = functions.atanh
    deg2rad = functions.deg2rad
    rad2deg = functions.rad2deg
    lerp = formulas.lerp
    addcmul = formulas.addcmul
    addcdiv = formulas.addcdiv
    frac = formulas.frac
    logit = formulas.logit
    nan_to_num = formulas.nan_to_num
    copysign = formulas.copysign
    heaviside = formulas.heaviside
    fmax = formulas.fmax
    fmin = formulas.fmin
    signbit = formulas.signbit
    isposinf = formulas.isposinf
    isneginf = formulas.isneginf
    bitwise_left_shift = formulas.bitwise_left_shift
    bitwise_right_shift = formulas.bitwise_right_shift

    absolute = abs
    negative = neg
    subtract = sub
    multiply = mul
    divide = div
    arcsin = asin
    arccos = acos
    arctan = atan
    arctan2 = atan2
    greater = gt
    greater_equal = ge
    less = lt
    less_equal = le
    not_equal = ne


class Reducing:
    __slots__ = ()

    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    amax = reductions.amax
    amin = reductions.amin
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    cumsum = reductions.cumsum
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    matmul = products.matmul
    mm = products.mm
    bmm = products.bmm
    logsumexp = statistics.logsumexp
    count_nonzero = statistics.count_nonzero
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    aminmax = statistics.aminmax
    diff = statistics.diff
    norm = statistics.norm
    dist = statistics.dist
    prod = scans.prod
    cumprod = scans.cumprod
    cummax = scans.cummax
    cummin = scans.cummin
    sort = sorting.sort
    argsort = sorting.argsort
    topk = sorting.topk
    kthvalue = sorting.kthvalue
    median = sorting.median
    dot = contractions.dot
    mv = contractions.mv
    outer = contractions.outer
    inner = contractions.inner
    addmm = contractions.addmm
    addmv = contractions.addmv
    baddbmm = contractions.baddbmm


class Rearranging:
    """Views, copies, and new tensors that take after this one."""

    __slots__ = ()

    reshape = views.reshape
    view = views.view
    view_as = views.view_as
    reshape_as = views.reshape_as
    flatten = views.flatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    permute = views.permute
    transpose = views.transpose
    t = views.t
    expand = views.expand
    expand_as = views.expand_as
    broadcast_to = views.broadcast_to
    narrow = views.narrow
    select = views.select
    is_contiguous = views.is_contiguous
    contiguous = views.contiguous
    stride = views.stride
    storage_offset = views.storage_offset
    split = splitting.split_method
    chunk = splitting.chunk
    tensor_split = splitting.tensor_split
    unbind = splitting.unbind
    unflatten = splitting.unflatten
    ravel = splitting.ravel
    movedim = splitting.movedim
    diagonal = splitting.diagonal
    unfold = splitting.unfold
    moveaxis = movedim
    swapaxes = transpose
    swapdims = transpose

    clone = joining.clone
    flip = joining.flip
    gather = indexing.gather
    scatter = indexing.scatter
    scatter_add = indexing.scatter_add
    index_select = indexing.index_select
    repeat = patterns.repeat
    tile = patterns.tile
    repeat_interleave = patterns.repeat_interleave
    roll = patterns.roll
    tril = patterns.tril
    triu = patterns.triu
    diag = patterns.diag
    diag_embed = patterns.diag_embed
    trace = patterns.trace
    nonzero = masks.nonzero
    argwhere = masks.argwhere
    masked_select = masks.masked_select
    masked_scatter = masks.masked_scatter
    unique = masks.unique
    bincount = masks.bincount
    index_add = placing.index_add
    index_copy = placing.index_copy
    index_fill = placing.index_fill
    index_put = placing.index_put
    take = placing.take
    take_along_dim = placing.take_along_dim

    new = constructors.new
    new_zeros = creation.new_zeros
    new_ones = creation.new_ones
    new_empty = creation.new_empty
    new_full = creation.new_full
    new_tensor = creation.new_tensor
    bernoulli = sampling.bernoulli
    multinomial = sampling.multinomial


class InPlace:
    __slots__ = ()

    copy_ = writes.copy_
    fill_ = writes.fill_
    zero_ = writes.zero_
    scatter_ = indexing.scatter_
    scatter_add_ = indexing.scatter_add_
    uniform_ = randomness.uniform_
    normal_ = randomness.normal_
    add_ = in_place(arithmetic.add)
    sub_ = in_place(arithmetic.sub)
    mul_ = in_place(arithmetic.mul)
    div_ = in_place(arithmetic.div)
    true_divide_ = in_place(arithmetic.true_divide)
    floor_divide_ = in_place(arithmetic.floor_divide)
    remainder_ = in_place(arithmetic.remainder)
    fmod_ = in_place(arithmetic.fmod)
    pow_ = in_place(arithmetic.pow)
    square_ = in_place(arithmetic.square)
    reciprocal_ = in_place(arithmetic.reciprocal)
    neg_ = in_place(arithmetic.neg)
    abs_ = in_place(arithmetic.abs)
    sign_ = in_place(arithmetic.sign)
    floor_ = in_place(arithmetic.floor)
    ceil_ = in_place(arithmetic.ceil)
    round_ = in_place(arithmetic.round)
    trunc_ = in_place(arithmetic.trunc)
    clamp_ = in_place(arithmetic.clamp)
    clamp_min_ = in_place(arithmetic.clamp_min)
    clamp_max_ = in_place(arithmetic.clamp_max)
    sqrt_ = in_place(functions.sqrt)
    rsqrt_ = in_place(functions.rsqrt)
    exp_ = in_place(functions.exp)
    log_ = in_place(functions.log)
    log1p_ = in_place(functions.log1p)
    tanh_ = in_place(functions.tanh)
    erf_ = in_place(functions.erf)
    sin_ = in_place(functions.sin)
    cos_ = in_place(functions.cos)
    sigmoid_ = in_place(functions.sigmoid)
    relu_ = in_place(functions.relu)
    bitwise_and_ = in_place(logic.bitwise_and)
    bitwise_or_ = in_place(logic.bitwise_or)
    bitwise_xor_ = in_place(logic.bitwise_xor)
    masked_fill_ = placing.masked_fill_
    clip_ = clamp_
    bitwise_not_ = in_place(logic.bitwise_not)
    logical_and_ = in_place(logic.logical_and)
    logical_or_ = in_place(logic.logical_or)
    logical_xor_ = in_place(logic.logical_xor)
    logical_not_ = in_place(logic.logical_not)
    exp2_ = in_place(functions.exp2)
    expm1_ = in_place(functions.expm1)
    log2_ = in_place(functions.log2)
    log10_ = in_place(functions.log10)
    erfc_ = in_place(functions.erfc)
    erfinv_ = in_place(functions.erfinv)
    tan_ = in_place(functions.tan)
    asin_ = in_place(functions.asin)
    acos_ = in_place(functions.acos)
    atan_ = in_place(functions.atan)
    sinh_ = in_place(functions.sinh)
    cosh_ = in_place(functions.cosh)
    lerp_ = in_place(formulas.lerp)
    addcmul_ = in_place(formulas.addcmul)
    addcdiv_ = in_place(formulas.addcdiv)
    frac_ = in_place(formulas.frac)
    nan_to_num_ = in_place(formulas.nan_to_num)
    copysign_ = in_place(formulas.copysign)
    bitwise_left_shift_ = in_place(formulas.bitwise_left_shift)
    bitwise_right_shift_ = in_place(formulas.bitwise_right_shift)
    tril_ = in_place(patterns.tril)
    triu_ = in_place(patterns.triu)
    addmm_ = in_place(contractions.addmm)
    masked_scatter_ = in_place(masks.masked_scatter)
    index_fill_ = placing.index_fill_
    index_add_ = placing.index_add_
    index_copy_ = placing.index_copy_
    index_put_ = placing.index_put_
    fill_diagonal_ = patterns.fill_diagonal_
    bernoulli_ = sampling.bernoulli_
    exponential_ = sampling.exponential_
    squeeze_ = becoming(views.squeeze)
    unsqueeze_ = becoming(views.unsqueeze)
    transpose_ = becoming(views.transpose)
    t_ = becoming(views.t)
