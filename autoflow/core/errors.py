"""autoflow's own exceptions."""


class ClosedError(RuntimeError):
    """Something was used after its `close()`."""
