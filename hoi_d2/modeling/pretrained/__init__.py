"""Frozen pretrained networks, and the hub that they come from."""
