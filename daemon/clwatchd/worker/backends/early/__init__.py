"""Cuts a program down to the kernels that an edit affects, so that any compiler can answer for them first."""
