"""From pending nodes to results: the pipeline, its caches and the policy of when to run.

- pending, cells: the nodes that capture builds, and the tensors that hold them
- budget: when work runs though nobody has asked for it
- execution: computes nodes, by way of the next three
- trace: walks them, and gives the key of their graph
- retention: which results a plan keeps, and which inputs it may overwrite
- plans, templates, bounded: the caches, and the sizes that become symbols
- pipeline, linking: on a miss, the passes and then the machine code
- backends, cuda_backend: each device's code generator, joined to its runtime
- failures, interrupts: what a failed check undoes, and what a signal must wait for
- settings, counters, builds, origins, nans: options, and what inspection reads
"""
