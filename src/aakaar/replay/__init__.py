"""`jit`: record one call of a function, and replay it for as long as that gives the same result.

A recording is a *script*: straight-line Python, with the values of a call in *registers*. It starts
with *guards*, which check that all the call can read is as it was, and goes on to *actions*, which
run the plan and repeat the call's changes. A *traced scalar* is one that a replay reads afresh.

- jitted: the decorator, its recordings, and when to make another
- porting: `compile`, which is `jit` by PyTorch's name
- recorder: runs one call, and joins the parts below
- script: the Python that they write

A call is replayed only if it is known to be safe. It can use only what it names or is handed, so it
is enough that each such value is of a kind that can be seen into whole, and is guarded.

Guards:

- tracer: sees each line as it is about to run
- bytecode: which names a line uses
- names: follows those names through globals, cells, attributes and classes
- watch: guards the values that they lead to
- lookups, excerpts: find the uses that only look into a large container, and guard just those parts
- known: the kinds of value, and the code in C or of our own, that are known to be safe
- identity: which objects may stand in for each other
- versions, tensors, tables: guard a class; and a tensor's type, layout, aliases and gradient
- sizes, stand_ins: trace the sizes and ints that vary, and keep their stand-ins from straying
- places: the parts of Python's objects, and how to read and write each

Actions:

- work: finds the call's graph and its inputs, and writes the line that launches it
- subgraph: that graph as an `ir.Function`, from which copies are made
- launch: runs it on the tensors of another call, and donates the values that it replaces
- exposed: reads and writes memory that another library holds
- effects: rebuilds the call's result, and repeats what it changed
- schedules: repeats a scheduler's step
"""
