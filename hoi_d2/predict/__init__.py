"""Prediction runs over files: what to read, where to write, and how to carry on after a stop."""
