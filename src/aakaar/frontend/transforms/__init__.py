"""Derivatives and batching of captured ops: `backward`, `autograd.grad`, `jvp` and `vmap`."""
