"""Compiling and running code on NVIDIA GPUs. Importing these modules does not touch CUDA."""
