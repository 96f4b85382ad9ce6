"""Intel's CPU runtime: SPIR-V, native assembly, and which of a kernel's versions a launch runs.

Its program binary is an ELF file that holds the front end's bitcode and one relocatable object. The
runtime loads that object as it is, so the listings are of the code that is timed.
"""
