"""All that runs only in a confined child process."""
