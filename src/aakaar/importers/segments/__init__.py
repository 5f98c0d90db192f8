"""Compile and call a stretch of an ATen graph, on PyTorch's own memory and threads.

- segment: a call, and what is remembered of its sizes and strides
- specialization, translation: its nodes as an `ir.Function`
- tensors, threads, cuda: running a plan on the CPU, or on a GPU
- recycling: the memory of outputs, which passes from one call to the next
- freezing: which inputs are weights, and what is kept with them
- aliasing: inputs that overlap
- nans: following a NaN back to the op that made it
"""
