"""The bookkeeping that every op pays for is ordinary Python, marked `@hot` and run as machine code."""

from autoflow.hot.binding import activate, hear_interrupts, hot

__all__ = ["activate", "hear_interrupts", "hot"]
