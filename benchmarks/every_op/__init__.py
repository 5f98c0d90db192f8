"""The parts of `sweep.py`.

calls      the table: one expression a row, which both libraries evaluate
operands   the tensors that the rows name, and their sizes
trials     check one row, and time it
"""
