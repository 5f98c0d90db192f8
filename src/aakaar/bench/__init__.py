"""Benchmark workloads and the means to check and time them. `import aakaar` does not load this.

definition   what a workload is: sizes, inputs, a program and a NumPy reference
workloads    the workloads themselves; add new ones there
runners      runs a workload on a library with PyTorch's API
measure      checks a runner's results, and times it
trials       contestants taking turns in one process
card         describes the GPU
fusion       `aakaar bench`: fused against unfused
table        formats the figures
"""
