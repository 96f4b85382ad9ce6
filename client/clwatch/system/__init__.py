"""This machine, as both programs use it: folders, variables, safe names and files, Ctrl-C."""
