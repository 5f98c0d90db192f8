"""Compiling, linking and running code on the host."""
