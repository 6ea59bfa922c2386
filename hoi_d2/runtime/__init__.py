"""Faster ways to run the frozen networks, converted from the modules that define them."""
