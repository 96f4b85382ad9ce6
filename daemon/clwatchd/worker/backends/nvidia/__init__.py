"""NVIDIA's tools, which a live GPU's back end shares, and the `sm_*` targets that need no GPU."""
