"""The daemon's side of the wire: sockets, keys, and one session for each client."""
