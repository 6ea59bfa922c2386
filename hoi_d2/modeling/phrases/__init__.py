"""Scoring any phrase, on top of a trained model."""
