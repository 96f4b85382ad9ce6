// Works on the numbers of one scalar type in a buffer, which may be one of structs. own_sources.py defines
// BITS, the unsigned type of that size; VALUE, the type to compute in; and the flags that are tested here.

#if DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double REAL;
#else
typedef float REAL;
#endif

#if PACKED
typedef struct __attribute__((packed)) { BITS bits; } Cell;
#else
typedef struct { BITS bits; } Cell;
#endif

// An element has `each` such numbers, at `offsets`. One launch covers `count` numbers from `first` on.
#define NUMBERS ulong first, uint count, uint stride, uint each, global const uint *offsets
#if CPU // it runs work-items one after another, so each takes numbers that lie together
#define FOR_EACH(i) for (uint i = get_global_id(0) * EACH, end = min(i + EACH, count); i < end; i++)
#else
#define FOR_EACH(i)                                                                               \
    for (uint k = 0, i = get_group_id(0) * get_local_size(0) * EACH + get_local_id(0); k < EACH && i < count; \
         k++, i += get_local_size(0))
#endif
#define PLACE(n) (DENSE ? (n) * sizeof(BITS) : (n) / each * stride + offsets[(n) % each])
#define AT(buffer, n) (((global Cell *)(buffer + PLACE(n)))->bits)

static VALUE value(BITS bits)
{
#if HALF
    return vload_half(0, (const half *)&bits);
#else
    return AS_VALUE(bits);
#endif
}

static BITS bits_of(VALUE number)
{
#if HALF
    BITS bits;
    vstore_half(number, 0, (half *)&bits);
    return bits;
#else
    return AS_BITS(number);
#endif
}

static uint hashed(uint state)
{
    state = (state ^ state >> 16) * 2654435761u;
    state = (state ^ state >> 15) * 2246822519u;
    return state ^ state >> 16;
}

// Changes inputs at random: in their `low` last bits, or, if that is 0, by much more. The larger change
// is towards another element, so that a number which serves as an index stays in range.
kernel void perturb(NUMBERS, global uchar *to, global uchar *from, ulong rows, uint seed, uint low)
{
    FOR_EACH(i) {
        const ulong n = first + i;
        const BITS bits = AT(from, n);
        const VALUE own = value(bits);
        uint random = hashed((uint)n + seed);
        VALUE other = own;
        for (int tries = 0; tries < 4 && other == own && !(FLOATING && low); tries++) {
            random = hashed(random + seed);
            // The partners of a group's numbers lie together, or each would miss the cache.
            const uint place = hashed(seed + get_group_id(0) * 4 + tries);
            ulong row = (place * rows >> 32) + (random * min(rows, 4096ul) >> 32);
            row -= row < rows ? 0 : rows;
            other = value(AT(from, row * each + (each > 1 ? n % each : 0)));
        }
        random = hashed(random + seed);
#if FLOATING
        if (!isfinite(own) || fabs(own) < SMALLEST)
            continue;
        const VALUE reach = fabs(own) / 4, way = other == own || isnan(other) ? -own : other - own;
        const VALUE moved = own + clamp(way, -reach, reach) * ((random >> 8) * 0x1p-24f);
        const ulong flipped = max(((ulong)random << 32 | hashed(random)) & ((1ul << low) - 1), 1ul);
        AT(to, n) = low ? bits ^ (BITS)flipped : bits_of(moved);
#else
        other = other == own ? 0 : other;
        const ulong gap = abs_diff(own, other);
        const ulong step = low ? min(gap, (ulong)(abs(own) >> 7 | 1)) * (random & 1) : random % (gap / 2 + 1);
        AT(to, n) = other > own ? bits + step : bits - step;
#endif
    }
}

#if FLOATING
// What the runs on changed inputs have shown of one output. The moves are the binary exponents of the
// largest, after slight changes and after large ones. `last` is a hash of the latest, to tell whether they vary.
typedef struct { short moves[2]; uchar excused, moved, last, varied; } Evidence;
#define STILL 0
#define BIAS 2000

kernel void observe(NUMBERS, global uchar *changed, global uchar *usual, global Evidence *evidence, uint far,
                    uint restart, uint by_floats)
{
    FOR_EACH(i) {
        global Evidence *known = evidence + first + i;
        const BITS bits = AT(changed, first + i);
        const VALUE move = fabs(value(bits) - value(AT(usual, first + i)));
        if (restart)
            known->moves[0] = known->moves[1] = known->last = known->varied = STILL;
        if (isfinite(move) && move > 0 && (by_floats || !known->moved)) {
            known->moves[far] = max((int)known->moves[far], BIAS + ilogb(move));
            known->moved = by_floats;
            const uchar mark = 1 + hashed((uint)((ulong)bits >> 32) ^ (uint)bits) % 255;
            known->varied |= known->last && known->last != mark;
            known->last = mark;
        }
    }
}

// A sum moves in proportion to the change of its terms. A number that a slight change moves nearly as far
// as a large one has taken another branch, or is chaotic, or is nothing but rounding error because its terms
// always cancel. Only the last is excused: it takes ever new values, and stays below `ceiling`.
static bool is_rounding(global Evidence *known, VALUE gap, VALUE relative, float gain, VALUE ceiling)
{
    const int near = known->moves[0] - BIAS, far = known->moves[1] - BIAS;
    if (known->moves[0] == STILL) { // as when a sum just below zero is clamped
        known->excused |= gap <= fmin(ldexp(4 * relative, far), ceiling);
        return known->excused;
    }
    if (far >= near + 3)
        known->excused |= gap <= fmin(ldexp((VALUE)gain, near), ldexp((VALUE)1, far - 4));
    if (far < near + 6 && known->varied)
        known->excused |= gap <= fmin(ldexp((VALUE)fmin(2 * gain, 32.0f), near), ceiling);
    return known->excused;
}
#else
typedef uchar Evidence;
#endif

// Counts the numbers that disagree, and finds the first. With a `gain` of 0, `evidence` is not read.
kernel void disagree(NUMBERS, global uchar *found, global uchar *wanted, REAL relative, REAL absolute,
                     global Evidence *evidence, float gain, REAL ceiling, volatile global uint *tally)
{
    uint mine = 0, lowest = UINT_MAX;
    FOR_EACH(i) {
        const VALUE a = value(AT(found, first + i)), b = value(AT(wanted, first + i));
        if (a == b)
            continue;
#if FLOATING
        const VALUE gap = fabs(a - b);
        if (isnan(a) && isnan(b))
            continue;
        if (isfinite(a) && isfinite(b)) {
            if (gap <= absolute + relative * fabs(b))
                continue;
            if (gain > 0 && is_rounding(evidence + first + i, gap, relative, gain, ceiling))
                continue;
        }
#else
        if ((REAL)abs_diff(a, b) <= absolute + relative * (REAL)abs(b))
            continue;
#endif
        mine++;
        lowest = min(lowest, i);
    }
    if (mine) {
        atomic_add(&tally[0], mine);
        if (lowest < tally[1])
            atomic_min(&tally[1], lowest);
    }
}
