"""Who gets a core, a worker or a device, and which toolchain serves each target."""
