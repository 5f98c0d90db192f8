"""Tensors. Each layer imports only those before it:

core < interop < ops < transforms < tensor_class
"""
