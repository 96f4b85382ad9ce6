"""The one place that reads users' files: configuration, includes, snapshots and watching."""
