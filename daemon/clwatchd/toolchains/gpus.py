"""What GPUs' drivers need of a confined worker."""

from msgspec.structs import replace

from clwatchd.toolchains.toolchain import DeviceAccess

ANY = DeviceAccess(
    files=(
        *("/dev/nvidia[0-9]*", "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/kfd", "/dev/dri/renderD*"),
        *("/dev/dxg", "/proc/self/task"),  # drivers name their threads
    ),
    facts=(
        *("/proc/driver/nvidia", "/proc/devices", "/proc/modules", "/proc/sys/vm/mmap_min_addr"),
        *("/sys/devices/pci*", "/sys/bus/pci/devices", "/sys/class/drm", "/sys/devices/virtual/kfd"),
        *("/sys/devices/system/memory", "/sys/module/nvidia*", "/sys/module/amdgpu"),
        "/dev/nvidia-caps",
        # libdrm looks up a Radeon's name here, and AMD's own build of it has another prefix.
        *("/usr/share/libdrm", "/usr/local/share/libdrm", "/opt/amdgpu/share/libdrm"),
    ),
    listed=("/dev/dri",),
    ioctl_types=(*range(8), *b"FKdG"),  # NVIDIA's unified memory, NVIDIA, AMD's KFD, DRM, WSL
)
NVIDIA = replace(
    ANY,
    listens=True,
    made_on_demand=("/dev/nvidia-uvm", "/dev/nvidiactl"),
    makers=(("nvidia-smi", "-L"), ("nvidia-modprobe", "-u", "-c", "0")),
)
