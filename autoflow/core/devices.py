"""Devices. There is one: the CPU."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, init=False)
class Device:
    """Where a tensor lives. Any device can be named, but tensors can only be put on the CPU."""

    type: str
    index: int | None

    def __init__(self, type: str | Device, index: int | None = None) -> None:
        kind, _, number = str(type).partition(":")
        object.__setattr__(self, "type", kind)
        object.__setattr__(self, "index", int(number) if number else index)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return (
            f"device(type={self.type!r})" if self.index is None else f"device(type={self.type!r}, index={self.index})"
        )


CPU = Device("cpu")


def require_cpu(op: str, device: Device | str | None) -> None:
    if device is not None and Device(device).type != "cpu":
        raise RuntimeError(f"{op}: autoflow runs on the CPU, not on {str(device)!r}: use device='cpu'")
