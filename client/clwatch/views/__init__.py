"""Showing results to people. Views read the result model and add no analysis."""
