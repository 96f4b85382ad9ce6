"""Builds and measures, with no history, mirror or previous build. `evaluator.py` is the way in."""
