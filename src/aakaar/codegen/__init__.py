"""Kernels to loops to text. Each target has its own schedules and its own emitter."""
