"""`clwatch report`: one HTML file that needs nothing else (docs/report.md)."""
