// Calls, a private array, a constant table, a jump table, and one name that is a prefix of another.
constant float table[4] = {1.0f, 2.0f, 3.0f, 4.5f};

__attribute__((noinline)) float pick(global const float *from, int which)
{
    float copy[64];
    for (int i = 0; i < 64; i++)
        copy[i] = from[i] * i;
    return copy[which & 63];
}

kernel void one(global float *y, int n)
{
    y[get_global_id(0)] = pick(y + 64, n) / table[n & 3];
}

kernel __attribute__((reqd_work_group_size(64, 2, 1))) void one_more(global float *y, int n)
{
    local float shared[100];
    shared[get_local_id(0)] = y[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    switch (n) {
    case 0: y[1] = 3.0f; break;
    case 1: y[4] = 2.0f; break;
    case 2: y[9] = shared[2]; break;
    case 3: y[19] = shared[3]; break;
    case 4: y[29] = shared[4]; break;
    case 5: y[39] = shared[5]; break;
    }
}

#define CALLER(name) kernel void name(global float *y) { one(y, 2); }
CALLER(caller)
