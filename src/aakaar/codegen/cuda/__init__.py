"""Schedules and the CUDA C emitter for NVIDIA GPUs."""
