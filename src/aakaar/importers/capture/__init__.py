"""From Dynamo's graph to functional ATen graphs.

- tracing: plain inference, without AOTAutograd
- decompositions, fast_paths, upsampling: ops that are rewritten in other ops of PyTorch's
- whole_attention, draws, seeded: attention and dropout, as ops of our own that take a seed
- joint, gradients: what a forward graph saves, and how its backward one ends
- editing: adding a node to a graph
"""
