"""Saving and loading checkpoints."""

from autoflow.checkpoint.files import load, save

__all__ = ["load", "save"]
