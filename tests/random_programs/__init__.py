"""Random tensor programs, which must read the same values however they are run.

    python tests/random_programs 0:20000 results       the long run, against PyTorch
    AAKAAR_TEST_SEEDS=1000:2000 pytest tests/random_programs -x      these tests, on other seeds

A failure is shrunk, under pytest for AAKAAR_TEST_SHRINK seconds, and given as a script.

There are two generators. `generate` picks statements from `pointwise`, `reductions`, `movement` and
`effects`, and from `sharing` for arrays and copies. They write to a `Draft`, which keeps an
`Estimate` of every tensor and so knows each read's tolerance. It needs no PyTorch, and is strong on
aliasing and the order of effects. `trial` covers the rest of the API: it fills in the templates
that `families` picks from `catalog` and `layers`. PyTorch gives the shapes, and `facts` the
tolerances. `cases` picks a family and a way of running for each seed.
"""
