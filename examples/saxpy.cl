// y = a * x + y. One multiply-add for twelve bytes moved, so memory sets the pace.
kernel void saxpy(global float *restrict y, global const float *restrict x, float a, int n)
{
    const int i = get_global_id(0);
    if (i < n)
        y[i] = mad(a, x[i], y[i]);
}
