"""Data loading and activation checkpointing."""

from autoflow.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
