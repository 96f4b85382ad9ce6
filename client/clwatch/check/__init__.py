"""The CI gate: budgets, baselines, and what breaks them (docs/ci.md)."""
