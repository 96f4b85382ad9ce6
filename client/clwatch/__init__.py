"""The clwatch client."""
