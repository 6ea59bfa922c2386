"""The parts of tools/benchmark.py and tools/study.py."""
