"""What client and daemon agree on: records, messages, limits and places. Free of sockets."""
