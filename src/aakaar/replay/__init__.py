"""`jit`: record one call of a function, and replay it for as long as that gives the same result.

- jitted: the decorator, its recordings, and when to make another
- recorder: runs one call, and joins the parts below
- uses: which names a piece of bytecode reads
- watch: follows those names from the arguments and globals, and guards what it finds
- tensors: the same for a tensor's type, layout, aliases and gradient
- places: the parts of Python's objects, and how to read and write each
- effects: rebuilds the call's result, and repeats what it changed
- schedules: repeats a scheduler's step
- stencil: the call's graph, from which copies are made
- launch: runs that graph on the tensors of another call
- script: the straight-line Python that all of them write, and that a replay runs
"""
