"""Schedules, vector math and the LLVM emitter for CPUs."""
