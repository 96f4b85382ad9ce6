// One step of heat flow in a square plate whose edge stays as it is. heat.py defines SIDE, and launches it.

kernel void diffuse(global float *restrict next, global const float *restrict now, float rate)
{
    const int i = (get_global_id(1) + 1) * SIDE + get_global_id(0) + 1;
    next[i] = now[i] + rate * (now[i - 1] + now[i + 1] + now[i - SIDE] + now[i + SIDE] - 4 * now[i]);
}
