"""NVIDIA's tools: from PTX to a cubin, its figures and its SASS."""
