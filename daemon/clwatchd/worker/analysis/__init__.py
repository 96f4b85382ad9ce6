"""Pure functions over the text that compilers write, and over listings."""
