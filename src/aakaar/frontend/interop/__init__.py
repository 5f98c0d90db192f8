"""Values and memory that come and go: NumPy, DLPack, Python's data, and other devices."""
