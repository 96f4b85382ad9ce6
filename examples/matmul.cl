// C = A * B for square matrices whose side is a multiple of TILE.
// clwatch.toml lists several values of TILE and ROWS, and each allowed pair is built and timed.
#include "common.h"

#ifndef TILE
#define TILE 16  // side of the block of C that one work-group computes
#endif
#ifndef ROWS
#define ROWS 2   // rows of that block that one work-item computes
#endif

#define STRIDE (TILE / ROWS)

kernel __attribute__((reqd_work_group_size(TILE, STRIDE, 1)))
void matmul(global float *restrict c, global const float *restrict a, global const float *restrict b, int n)
{
    local float tile_a[TILE][TILE];
    local float tile_b[TILE][TILE];

    const int x = get_local_id(0);
    const int y = get_local_id(1);
    const int column = get_group_id(0) * TILE + x;
    const int top = get_group_id(1) * TILE;

    float sum[ROWS] = {0.0f};
    for (int start = 0; start < n; start += TILE) {
        for (int r = 0; r < ROWS; r++) {
            const int row = y + r * STRIDE;
            tile_a[row][x] = a[at(top + row, start + x, n)];
            tile_b[row][x] = b[at(start + row, column, n)];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int k = 0; k < TILE; k++)
            for (int r = 0; r < ROWS; r++)
                sum[r] = mad(tile_a[y + r * STRIDE][k], tile_b[k][x], sum[r]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    for (int r = 0; r < ROWS; r++)
        c[at(top + y + r * STRIDE, column, n)] = sum[r];
}
