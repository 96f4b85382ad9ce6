// Every kind of image access that the sm_* targets take.
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
typedef sampler_t rule;

constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
constant sampler_t border = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
constant sampler_t tiled = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_REPEAT | CLK_FILTER_LINEAR;
constant sampler_t mirrored = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_MIRRORED_REPEAT | CLK_FILTER_NEAREST;

__attribute__((noinline)) float4 fetch(read_only image2d_t picture, sampler_t how, int2 at)
{
    return read_imagef(picture, how, at);
}

kernel void reads(global float4 *out, read_only image2d_t picture, rule given)
{
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    const float2 between = convert_float2(at) * 0.37f - 1.1f;
    out += 8 * (at.y * get_global_size(0) + at.x);
    out[0] = read_imagef(picture, edge, at - 2);
    out[1] = read_imagef(picture, border, at - 2);
    out[2] = read_imagef(picture, tiled, between);
    out[3] = read_imagef(picture, mirrored, between);
    out[4] = read_imagef(picture, given, between);
    out[5] = read_imagef(picture, at);
    out[6] = convert_float4((int4)(get_image_dim(picture), get_image_channel_order(picture), get_image_channel_data_type(picture)));
}

kernel void through_a_call(global float4 *out, read_only image2d_t picture)
{
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    out[at.y * get_global_size(0) + at.x] = fetch(picture, edge, at + 3);
}

kernel void other_shapes(global float4 *out, read_only image1d_t row, read_only image3d_t volume)
{
    const int x = get_global_id(0), y = get_global_id(1);
    out += 4 * (y * get_global_size(0) + x);
    out[0] = read_imagef(row, edge, x + y);
    out[1] = read_imagef(volume, edge, (int4)(x, y, x ^ y, 0));
    out[2] = read_imagef(volume, tiled, (float4)(x, y, x + y, 0) * 0.21f);
    out[3] = convert_float4(get_image_dim(volume)) + get_image_width(row);
}

kernel void writes(write_only image2d_t out)
{
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(out, at, (float4)(at.x, at.y, get_image_width(out), get_image_height(out) + 5) / 32);
}

kernel void integers(write_only image2d_t out, read_only image2d_t picture)
{
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(out, at, read_imageui(picture, edge, at + 1) + (uint4)(1, 2, 3, 4));
}

kernel void signed_integers(write_only image3d_t out, read_only image2d_t picture)
{
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagei(out, (int4)(at, 1, 0), read_imagei(picture, edge, at) - 7);
}
