// Sobel edge strength of a colour image.
#include "common.h"

constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

kernel void edges(global float *strength, read_only image2d_t picture)
{
    const int2 here = (int2)(get_global_id(0), get_global_id(1));

    float2 slope = 0.0f;
    for (int dy = -1; dy <= 1; dy++) {
        for (int dx = -1; dx <= 1; dx++) {
            const float value = luminance(read_imagef(picture, nearest, here + (int2)(dx, dy)));
            // The row and the column through the centre count double.
            slope += value * (float2)(dx * (2 - dy * dy), dy * (2 - dx * dx));
        }
    }
    strength[at(here.y, here.x, get_image_width(picture))] = length(slope);
}
