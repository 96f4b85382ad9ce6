"""The `intel-*` targets, through ocloc: the compiler of Intel's OpenCL driver, without the driver."""
