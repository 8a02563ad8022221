"""The lives of tensors, from the events of their allocators."""
