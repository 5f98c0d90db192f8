"""Run a graph from plans of one op each, which every other graph can use too.

- expressions: an op with the views that it reads through, which is the key of its plan
- subroutines, layouts: the plan of an expression, and how its results lie in memory
- calls, graphs: calls of subroutines, and those that compute a trace and its backward passes
- joins: the call for a long concatenation, and for its gradient
- linking: drops dead calls, gives each value a place, and makes one plan of them

The bits are those of the fused plan. A rule sees only the views round its operands, and whether
they have their channels last, and an expression holds both.
"""
