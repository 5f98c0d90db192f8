"""The back end of `torch.compile`: PyTorch's ATen graphs in, compiled functions out.

- backend, options: the entry point
- capture/: from Dynamo's graph to functional ATen graphs, forward and backward
- descriptions, symbols: fake tensors and symbolic sizes, as the IR's types and indices
- partition, stitching: which ops are ours, and the graph that calls them between PyTorch's
- miniatures: whether eager would refuse an op, which is then left to raise
- aten/: one lowering for each op
- segments/: compiling and calling a stretch of our ops
- watching, origins, rehearsal: what inspection reads

Only this package imports torch. The rest of aakaar imports only `watching`, which needs none, until
it is handed a PyTorch model.
"""
