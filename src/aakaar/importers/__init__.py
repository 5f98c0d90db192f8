"""The back end of `torch.compile`: PyTorch's ATen graphs in, compiled functions out.

- backend, options, decompositions: the entry point, and what it asks of AOTAutograd
- tracing, aliasing: plain inference without AOTAutograd, and inputs that come to overlap
- seeded, whole_attention: ops of our own, for dropout that is made again and for attention
- fast_paths, upsampling: ops that we rewrite in other ops of PyTorch's
- descriptions, symbols: fake tensors and symbolic sizes, as the IR's types and indices
- joint, draws, gradients, editing: what a forward graph saves, and how its backward one ends
- partition: which ops are ours, in segments, and which stay with PyTorch
- miniatures: whether eager would refuse an op, which is then left to raise
- specialization, translation, aten/: a segment as an `ir.Function`, by one lowering for each op
- segment, tensors, threads: calling a segment, on PyTorch's own memory and threads
- cuda: the same on a GPU
- recycling: the memory of outputs, which passes from one call to the next
- freezing: which inputs are weights, and what is kept with them
- watching, origins, nans, rehearsal: what inspection reads

Only this package imports torch. The rest of aakaar imports only `watching`, which needs none, until
it is handed a PyTorch model.
"""
