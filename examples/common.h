// Shared by the example kernels. Save this file, and every kernel that includes it is rebuilt.
#pragma once

// The position of an element in a matrix or image that is stored row by row.
static inline int at(int row, int column, int width)
{
    return row * width + column;
}

// Rec. 709 brightness of a linear RGB pixel.
static inline float luminance(float4 pixel)
{
    return dot(pixel.xyz, (float3)(0.2126f, 0.7152f, 0.0722f));
}
