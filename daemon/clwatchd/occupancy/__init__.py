"""How many waves a chip can hold. Pure, and used by both the daemon and its workers."""
