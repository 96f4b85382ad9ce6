"""PoCL's CPU devices: LLVM IR, native assembly, and what the vectorizer did.

PoCL compiles a program to one LLVM module, and each kernel from there to a shared object. We do
that second step kernel by kernel, so that a kernel whose IR has not changed is not compiled again.
"""
