"""The ops, by topic. A module's `__all__` joins `aakaar`, and its `Methods` join Tensor."""
