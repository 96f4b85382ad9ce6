"""AMD GPUs with no GPU: compiles through comgr, as AMD's OpenCL driver does."""
