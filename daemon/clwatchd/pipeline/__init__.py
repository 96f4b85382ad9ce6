"""From a snapshot to reports: the plan, and each result's stages."""
