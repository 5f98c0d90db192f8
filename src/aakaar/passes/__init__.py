"""Transformations from a captured graph to a plan, one file a pass."""
