"""The environment variables that can change what a driver or compiler does.

This one list decides which local daemon answers, what its workers inherit, and the build cache's key. A
variable that is not here never reaches a driver. One that differs in each terminal must not be here.
"""

import os
import re

_INTEL_DEBUG_SWITCH = "NEOReadDebugKeys"
# By who reads them. A name that ends in an underscore is a prefix.
_READERS = {
    "the dynamic linker": "LD_LIBRARY_PATH LD_PRELOAD",
    "ICD loaders": "OCL_ OPENCL_VENDOR_PATH",
    "PoCL": "POCL_ HWLOC_",
    "ROCm and comgr": "AMD_ GPU_ HSA_ HSAKMT_ ROC_ ROCM_ ROCR_ DEBUG_CLR_ OPENCL_VERSION CL_KHR_FP64",
    "NVIDIA": "CUDA_ __NV_",
    "Intel's GPU runtime": f"IGC_ NEO_ ZE_ ZEX_ {_INTEL_DEBUG_SWITCH} OverrideDefaultFP64Settings "
    "MakeAllBuffersResident EnableCrossDeviceAccess",
    "Intel's CPU runtime": "CL_CONFIG_ DPCPP_CPU_ SYCL_CPU_ VOLCANO_ TBB_",
    "Mesa": "RUSTICL_ CLOVER_ CLC_DEBUG MESA_ GALLIUM_ GALLIVM_ NIR_ DRI_PRIME",
    # Not all of LP_ or INTEL_, which shell prompts and licence managers use too.
    "Mesa's drivers": "LP_CL LP_DEBUG LP_PERF LP_NUM_THREADS LP_NATIVE_VECTOR_WIDTH ACO_ R600_ RADEON_ RADV_ "
    "IRIS_ENABLE_CLOVER INTEL_DEBUG INTEL_SIMD_DEBUG INTEL_COMPUTE_CLASS NOUVEAU_ NV50_ NAK_ ZINK_ "
    "ASAHI_MESA_DEBUG AGX_MESA_DEBUG PAN_MESA_DEBUG FD_MESA_DEBUG IR3_SHADER_DEBUG V3D_DEBUG",
    "OpenCL on Vulkan, and simulators": "CLVK_ VK_DRIVER_FILES VK_ICD_FILENAMES OCLGRIND_",
}
_NAMES = frozenset(" ".join(_READERS.values()).split())
_PREFIXES = tuple(name for name in _NAMES if name.endswith("_"))
_SECRETS = ("KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH")
_CACHE_FOLDERS = ("_CACHE_DIR", "_CACHE_PATH")  # each worker has its own


def driver_variables() -> dict[str, str]:
    found = {name: os.environ[name] for name in os.environ if _is_listed(name)}
    if _INTEL_DEBUG_SWITCH in found:  # the runtime then reads hundreds more, which share only their spelling
        mixed_case = (name for name in os.environ if re.fullmatch(r"[A-Z][A-Z0-9]*[a-z][A-Za-z0-9]*", name))
        found |= {name: os.environ[name] for name in mixed_case if not is_secret(name.upper())}
    if folders := found.get("LD_LIBRARY_PATH"):  # each nested shell adds its folders again
        found["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(folders.split(":")))
    return found


def encoded_driver_variables() -> dict[str, bytes]:
    """For a digest, as a value need not be UTF-8."""
    return {ascii(name): os.fsencode(value) for name, value in driver_variables().items()}


def is_secret(name: str) -> bool:
    return any(word in name for word in _SECRETS)


def _is_listed(name: str) -> bool:
    is_read = name in _NAMES or name.startswith(_PREFIXES)
    return is_read and not is_secret(name) and not name.endswith(_CACHE_FOLDERS)
