"""Defaults that `--help` shows, which must not wait for the modules that use them."""

MIN_DURATION = 0.5
"""The seconds for which an interaction must be seen to become an event."""

MAX_GAP = 1.2
"""The seconds for which it may then go unseen. A live event ends about this late."""
