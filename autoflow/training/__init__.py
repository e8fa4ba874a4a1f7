"""Everyday training: `fit`, its History and curves, a model's summary and the profiler."""

from autoflow.training.curves import LiveCurve, compare_runs
from autoflow.training.fitting import fit
from autoflow.training.history import History
from autoflow.training.profiling import Profile, profile
from autoflow.training.summarizing import Summary, summary

__all__ = ["History", "LiveCurve", "Profile", "Summary", "compare_runs", "fit", "profile", "summary"]
