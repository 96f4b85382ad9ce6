"""What the daemon keeps on disk, apart for each owner: blobs, cached builds and history."""
