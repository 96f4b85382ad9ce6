"""Runs a host program under the recorder, and makes a project of what it built and launched (docs/capture.md)."""
