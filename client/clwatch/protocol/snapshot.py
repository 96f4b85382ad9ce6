from typing import Literal

Language = Literal["opencl", "clcpp", "amdgcn", "ptx", "llvm", "binary"]
