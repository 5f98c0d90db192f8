"""The suite that `compare.py` times: the expressions of `aakaar bench`, and larger workloads.

networks    the models, written once for aakaar and PyTorch
kinds       a forward pass and an Adam step as workloads, and how their results are known
workloads   sizes, inputs and FLOPs; add new ones there
runners     runs a workload on a library with PyTorch's API
"""
