"""Device selection."""

import torch

from reangle.errors import ReangleError


def resolve_device(name: str | torch.device | None = None) -> torch.device:
    """Return the available device `name`. None selects CUDA if it is available, else the CPU."""
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    available += ["mps"] * torch.mps.is_available()
    name = ("cuda" if torch.cuda.is_available() else "cpu") if name is None else str(name)
    if not {name, f"{name}:0", name.removesuffix(":0")} & set(available):
        raise ReangleError(f"--device {name}: no such device; choose from {', '.join(available)}")
    return torch.device(name)
