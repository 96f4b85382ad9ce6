"""The back ends' compilers. `clwatchd.toolchains` declares each one."""
