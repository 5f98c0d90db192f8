"""From a function of primitives to kernels: what is stored, what merges, and in what order."""
