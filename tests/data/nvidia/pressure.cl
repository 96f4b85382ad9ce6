// Keeps VALUES numbers alive at once, so a large VALUES spills. Local memory is SHARED floats.
#ifndef VALUES
#define VALUES 300
#endif
#ifndef SHARED
#define SHARED 64
#endif

kernel void pressure(global float *data, int rounds)
{
    local float shared[SHARED];
    shared[get_local_id(0) % SHARED] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);

    float values[VALUES];
#pragma unroll
    for (int i = 0; i < VALUES; i++)
        values[i] = data[get_global_id(0) + i];
#pragma unroll 1
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < VALUES; i++)
            values[i] = values[i] * values[(i + 1) % VALUES] + shared[round % SHARED];
    }
#pragma unroll
    for (int i = 0; i < VALUES; i++)
        data[get_global_id(0) * VALUES + i] = values[i];
}
