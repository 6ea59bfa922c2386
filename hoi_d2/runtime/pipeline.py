"""Overlapping the work on successive items."""

import torch


def device_plan(device: torch.device) -> tuple[int, int]:
    """How many photos go in a batch, and how many batches are under way at once."""
    return (16, 2) if device.type == "cuda" else (1, 2)
