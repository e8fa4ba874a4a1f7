"""Data loading and activation checkpointing."""

from autoflow.utils import checkpoint, data, import_paths

__all__ = ["checkpoint", "data"]
