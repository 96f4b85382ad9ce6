"""The clwatch daemon. docs/architecture.md follows one save through it."""
