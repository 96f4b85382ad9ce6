"""`clwatch lsp`: results in the editor (docs/editors.md). Only this package needs pygls."""
