// What the bench runs around the user's kernels. Nothing here is ever timed as theirs.

// Evicts the caches by reading. Writing would leave dirty lines for the timed kernel to pay for.
kernel void sweep(global const uint4 *zeros, uint stride, global uint *flag)
{
    const uint4 word = zeros[get_global_id(0) * stride];
    if (word.x | word.y | word.z | word.w)
        *flag = 1;
}

// Keeps the device occupied, and its caches as they are, while the host queues what follows.
kernel void idle(uint turns, global uint *flag)
{
    uint state = turns;
    for (uint turn = 0; turn < turns; turn++)
        state = (state ^ state >> 7) * 2654435761u;
    if (state == 1)
        *flag = state;
}

kernel void differ(global const uint4 *a, global const uint4 *b, ulong bytes, global uint *flag)
{
    const size_t i = get_global_id(0);
    if (i < bytes / 16) {
        const uint4 change = a[i] ^ b[i];
        if ((change.x | change.y | change.z | change.w) && !*flag)
            *flag = 1;
    } else if (i == bytes / 16) {
        for (size_t last = i * 16; last < bytes; last++)
            if (((global const uchar *)a)[last] != ((global const uchar *)b)[last])
                *flag = 1;
    }
}

// Counts the floats that disagree, and finds the first. outputs.py has the same test for other types.
kernel void disagree(global const float *found, global const float *wanted, uint count, float relative,
                     float absolute, volatile global uint *tally)
{
    uint mine = 0, first = UINT_MAX;
    const uint start = get_group_id(0) * get_local_size(0) * EACH + get_local_id(0);
    for (uint k = 0, i = start; k < EACH && i < count; k++, i += get_local_size(0)) {
        const float a = found[i], b = wanted[i];
        const bool near = isfinite(b) && fabs(a - b) <= absolute + relative * fabs(b);
        if (!(a == b || near || (isnan(a) && isnan(b)))) {
            mine++;
            first = min(first, i);
        }
    }
    if (mine) {
        atomic_add(&tally[0], mine);
        if (first < tally[1])
            atomic_min(&tally[1], first);
    }
}
