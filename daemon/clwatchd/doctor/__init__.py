"""Answers `clwatch doctor`."""
