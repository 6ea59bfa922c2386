"""Overlays, reports and the web page."""
