"""What a program may do once it has seen that an extension's or a feature's macro is defined."""

import re

_ATOMICS = "add", "sub", "xchg"
_EXTENDED = "min", "max", "and", "or", "xor"


def _atom(names, pointer):
    return " ".join(f"*p += atom_{name}({pointer}, 3);" for name in names)


def _float_atomics():
    for bits, kind in ((16, "half"), (32, "float"), (64, "double")):
        for space, pointer in (("global", "p"), ("local", "shared")):
            place = f"(volatile {space} atomic_{kind} *){pointer}"
            for feature, name in (("add", "fetch_add"), ("min_max", "fetch_min"), ("load_store", "exchange")):
                use = f"*p += atomic_{name}_explicit({place}, ({kind})*p, {_RELAXED});"
                yield f"__opencl_c_ext_fp{bits}_{space}_atomic_{feature}", use


def _ordered(order, scope):
    return f"*p += atomic_fetch_add_explicit((global atomic_int *)p, 1, memory_order_{order}, memory_scope_{scope});"


_RELAXED = "memory_order_relaxed, memory_scope_work_group"
_DOUBLE = "*(global double *)p = sqrt(fma(*(global double *)p, 0.1, 2.0));"
_LONG = "*(global long *)p = mul_hi(*(global long *)p, 77L);"
_IMAGES = "*p += read_imagei(picture, (int2)(*p)).x + get_image_width(picture);"
_WRITE_3D = "write_imagef(volume, (int4)(*p), (float4)(1));"
_SUB_GROUPS = "*p += sub_group_reduce_add(*p) + sub_group_broadcast(*p, 0) + get_sub_group_local_id();"
_DOT = "*p += dot_acc_sat(as_uchar4(*p), as_uchar4(p[1]), 1u) + dot(as_char4(*p), as_char4(p[2]));"
_PACKED_DOT = "*p += dot_4x8packed_uu_uint(*p, p[1]) + dot_acc_sat_4x8packed_ss_int(*p, p[1], 1);"

USES = {
    "__IMAGE_SUPPORT__": _IMAGES,
    "__opencl_c_3d_image_writes": _WRITE_3D,
    "__opencl_c_atomic_order_acq_rel": _ordered("acq_rel", "work_group"),
    "__opencl_c_atomic_order_seq_cst": _ordered("seq_cst", "work_group"),
    "__opencl_c_atomic_scope_all_devices": _ordered("relaxed", "all_svm_devices"),
    "__opencl_c_atomic_scope_device": _ordered("relaxed", "device"),
    "__opencl_c_device_enqueue": "enqueue_kernel(get_default_queue(), 0, ndrange_1D(1), ^{ p[1] = 1; });",
    "__opencl_c_ext_image_raw10_raw12": "*p += CLK_UNSIGNED_INT_RAW10_EXT;",
    "__opencl_c_fp64": _DOUBLE,
    "__opencl_c_generic_address_space": "int *any = *p ? (int *)p : (int *)shared; *p += *any + !to_global(any);",
    "__opencl_c_images": _IMAGES,
    "__opencl_c_int64": _LONG,
    "__opencl_c_integer_dot_product_input_4x8bit": _DOT,
    "__opencl_c_integer_dot_product_input_4x8bit_packed": _PACKED_DOT,
    "__opencl_c_kernel_clock_scope_device": "*p += clock_read_device();",
    "__opencl_c_kernel_clock_scope_sub_group": "*p += clock_read_sub_group();",
    "__opencl_c_kernel_clock_scope_work_group": "*p += clock_read_work_group();",
    "__opencl_c_named_address_space_builtins": "*p += fract(as_float(*p), (global float *)p + 1);",
    "__opencl_c_pipes": "int packet; if (!read_pipe(packets, &packet)) *p += packet;",
    "__opencl_c_program_scope_global_variables": "static global int calls; *p += calls++;",
    "__opencl_c_read_write_images": "write_imagef(canvas, (int2)(0), read_imagef(canvas, (int2)(*p)));",
    "__opencl_c_subgroups": _SUB_GROUPS,
    "__opencl_c_work_group_collective_functions": "*p += work_group_reduce_add(*p) + work_group_any(p[1]);",
    **dict(_float_atomics()),
    "cl_amd_media_ops": "*p += amd_bitalign((uint)*p, (uint)p[1], 3u) + amd_pack((float4)(*p));",
    "cl_amd_media_ops2": "*p += amd_bfe((uint)*p, 1u, 3u) + amd_max3(*p, p[1], p[2]);",
    "cl_clang_storage_class_specifiers": "static constant int table[] = {1, 5}; *p += table[*p];",
    "cl_intel_device_side_avc_motion_estimation": (
        "*p += intel_sub_group_avc_mce_get_default_intra_luma_shape_penalty(*p, p[1]);"
    ),
    "cl_intel_required_subgroup_size": '_Static_assert(__has_attribute(intel_reqd_sub_group_size), "");',
    "cl_intel_split_work_group_barrier": "intel_work_group_barrier_arrive(1); intel_work_group_barrier_wait(1);",
    "cl_intel_subgroups": "*p += intel_sub_group_shuffle(*p, 1u) + intel_sub_group_block_read((global uint *)p);",
    "cl_intel_subgroups_char": "*p += intel_sub_group_block_read_uc((global uchar *)p);",
    "cl_intel_subgroups_long": "*p += intel_sub_group_block_read_ul((global ulong *)p);",
    "cl_intel_subgroups_short": "*p += intel_sub_group_block_read_us((global ushort *)p);",
    "cl_khr_3d_image_writes": _WRITE_3D,
    "cl_khr_byte_addressable_store": "((global char *)p)[*p] = 1;",
    "cl_khr_depth_images": "*p += read_imagef(depths, (int2)(*p));",
    "cl_khr_extended_bit_ops": "*p += bit_reverse(*p) + bitfield_insert(*p, p[1], 2u, 3u);",
    "cl_khr_fp16": "*(global half *)p = fma(*(global half *)p, (half)3, (half)p[1]);",
    "cl_khr_fp64": _DOUBLE,
    "cl_khr_gl_msaa_sharing": "*p += read_imagei(samples, (int2)(*p), 1).x + get_image_num_samples(samples);",
    "cl_khr_global_int32_base_atomics": _atom(_ATOMICS, "p"),
    "cl_khr_global_int32_extended_atomics": _atom(_EXTENDED, "p"),
    "cl_khr_int64": _LONG,
    "cl_khr_int64_base_atomics": _atom(_ATOMICS, "(global long *)p"),
    "cl_khr_int64_extended_atomics": _atom(_EXTENDED, "(global long *)p"),
    "cl_khr_integer_dot_product": _PACKED_DOT,
    "cl_khr_local_int32_base_atomics": _atom(_ATOMICS, "shared"),
    "cl_khr_local_int32_extended_atomics": _atom(_EXTENDED, "shared"),
    "cl_khr_mipmap_image": (
        "*p += read_imagef(picture, sampler, (float2)(*p), 1.f).x + get_image_num_mip_levels(picture);"
    ),
    "cl_khr_mipmap_image_writes": "write_imagef(levels, (int2)(*p), 1, (float4)(1));",
    "cl_khr_subgroup_ballot": "*p += sub_group_ballot(*p).x + sub_group_broadcast_first(*p);",
    "cl_khr_subgroup_clustered_reduce": "*p += sub_group_clustered_reduce_add(*p, 4u);",
    "cl_khr_subgroup_extended_types": "*p += sub_group_broadcast((short2)(*p), 0u).y;",
    "cl_khr_subgroup_non_uniform_arithmetic": "*p += sub_group_non_uniform_reduce_mul(*p);",
    "cl_khr_subgroup_non_uniform_vote": "*p += sub_group_elect() + sub_group_non_uniform_all(*p);",
    "cl_khr_subgroup_rotate": "*p += sub_group_rotate(*p, 1);",
    "cl_khr_subgroup_shuffle": "*p += sub_group_shuffle(*p, 1u) + sub_group_shuffle_xor(*p, 1u);",
    "cl_khr_subgroup_shuffle_relative": "*p += sub_group_shuffle_up(*p, 1u);",
    "cl_khr_subgroups": _SUB_GROUPS,
    "cles_khr_int64": _LONG,
}

WITHOUT_BUILT_INS = {
    # Their features' macros, above, say which functions there are.
    *("cl_ext_float_atomics", "cl_khr_kernel_clock"),
    # These add pragmas.
    *("cl_khr_select_fprounding_mode", "cl_nv_pragma_unroll"),
    # These add image formats, or calls that the host makes.
    *("cl_exp_defined_builtin_kernels", "cl_exp_tensor", "cl_ext_buffer_device_address"),
    *("cl_intel_accelerator", "cl_intel_command_queue_families", "cl_intel_device_attribute_query"),
    *("cl_intel_driver_diagnostics", "cl_intel_mem_force_host_memory", "cl_intel_motion_estimation"),
    *("cl_intel_packed_yuv", "cl_intel_planar_yuv", "cl_intel_spirv_device_side_avc_motion_estimation"),
    *("cl_intel_spirv_media_block_io", "cl_intel_spirv_subgroups", "cl_intel_unified_shared_memory"),
    *("cl_khr_command_buffer", "cl_khr_command_buffer_multi_device"),
    *("cl_khr_command_buffer_mutable_dispatch", "cl_khr_create_command_queue", "cl_khr_device_uuid"),
    *("cl_khr_icd", "cl_khr_il_program", "cl_khr_priority_hints", "cl_khr_spir"),
    *("cl_khr_spirv_no_integer_wrap_decoration", "cl_khr_spirv_queries", "cl_khr_srgb_image_writes"),
    *("cl_khr_suggested_local_work_size", "cl_khr_throttle_hints", "cl_pocl_command_buffer_host_buffer"),
    *("cl_pocl_command_buffer_svm", "cl_pocl_svm_rect", "cl_khr_gl_sharing"),
}

_PARAMETERS = (
    "global int *p",
    "local int *shared",
    "read_only image2d_t picture",
    "write_only image2d_t levels",
    "read_write image2d_t canvas",
    "write_only image3d_t volume",
    "read_only image2d_depth_t depths",
    "read_only image2d_msaa_t samples",
    "sampler_t sampler",
    "read_only pipe int packets",
)


def program(macros):
    """One kernel with the use of each, on a line that names it."""
    extensions = ("cl_khr_fp16", "cl_khr_fp64", *(name for name in macros if name.startswith("cl")))
    pragmas = "".join(
        f"#ifdef {name}\n#pragma OPENCL EXTENSION {name} : enable\n#endif\n" for name in extensions
    )
    body = "".join(f'#line 1 "{name}"\n{{ {USES[name]} }}\n' for name in macros)
    words = {"p", *re.findall(r"\w+", body)}
    parameters = ", ".join(each for each in _PARAMETERS if each.split()[-1].lstrip("*") in words)
    return f"{pragmas}kernel void k({parameters}) {{\n{body}}}\n"
