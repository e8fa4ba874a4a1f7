"""Tensors, their memory and types, the op record, and the plain IR that ops lower to."""
