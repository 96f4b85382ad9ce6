"""How source text is read: one lexer for the C family, and one grammar for its includes."""
