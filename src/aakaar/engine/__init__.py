"""Laziness: the nodes that wait to be computed, when they run, and what is kept.

- pending, cells: the nodes that capture builds, and the tensors that hold them
- budget: when work runs though nobody has asked for it
- execution: computes nodes, by way of those below
- trace: walks them, and gives the key of their graph
- retention: which results a plan keeps, and which inputs are donated to it
- functions: from pending nodes to an `ir.Function`, and back
- plans, binding: the caches that lead from a trace to its plan
- variants, templates: a function's compiled forms, and the sizes that become symbols
- tiering, op_by_op: which graphs are not yet worth compiling, and how those run
- failures, interrupts: what a failed check undoes, and what a signal must wait for
- builds, origins, nans: what inspection reads
"""
