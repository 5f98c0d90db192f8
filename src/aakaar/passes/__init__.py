"""Transformations from a captured function to a plan, one file a pass."""
