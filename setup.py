"""Metadata lives in pyproject.toml; this file keeps Detectron2's `setup.py develop` habit working."""

from setuptools import setup

setup()
