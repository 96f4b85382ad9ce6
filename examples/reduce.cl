// Each work-group writes the sum of its share of `values`. Run it again on those sums for the total.
// The work-group size must be a power of two, with one float of `scratch` for each work-item.
kernel void reduce_sum(global float *sums, global const float *values, local float *scratch, int n)
{
    const int me = get_local_id(0);

    // Neighbouring work-items read neighbouring values, which a GPU serves in one transaction.
    float mine = 0.0f;
    for (int i = get_global_id(0); i < n; i += get_global_size(0))
        mine += values[i];
    scratch[me] = mine;

    for (int active = get_local_size(0) / 2; active > 0; active /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < active)
            scratch[me] += scratch[me + active];
    }
    if (me == 0)
        sums[get_group_id(0)] = scratch[0];
}
