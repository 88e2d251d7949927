"""Which device to run on."""

import copy
import re

import torch

from marketdata.errors import MeowError
from model.network import Network


def resolve_device(name: str) -> torch.device:
    """`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if not match:
        raise MeowError(f"Unknown device {name!r}: choose cpu, cuda, cuda:N or auto.")
    index = int(match[1] or 0)
    if index >= torch.cuda.device_count():
        raise MeowError(f"There is no device {name}: this PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    return torch.device("cuda", index)


def on_device(network: Network, device: torch.device) -> Network:
    """A copy for inference, which leaves the original's device and mode alone."""
    return copy.deepcopy(network).to(device).eval().requires_grad_(False)
