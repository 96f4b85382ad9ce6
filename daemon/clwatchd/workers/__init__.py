"""The child processes in which compilers and drivers run, and both ends of the pipe to them."""
