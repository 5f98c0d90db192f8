"""Random tensor programs, which must read the same values however they are run.

    AAKAAR_TEST_SEEDS=1000:2000 pytest tests/random_programs -x

runs other seeds. A failure is shrunk for AAKAAR_TEST_SHRINK seconds and printed as a script.

`generate` picks statements from `pointwise`, `reductions`, `movement` and `effects`. They write
to a `Draft`, which keeps an `Estimate` of every tensor and so knows each read's tolerance.
"""
