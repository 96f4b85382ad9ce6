// Counts every launch, and offers clwatch those that its tally asks for.
#include "recorder.h"

enum { ALL_TIMED = 1000, SHORT_NANOSECONDS = 100000, SAMPLE_BITS = 4 };

struct range { u32 dimensions; sizes offset, global, local; };

static u64 shape_of(const struct object *kernel, struct range range) {
    u64 shape = range.dimensions;
    for (u32 i = 0; i < range.dimensions; i++)
        shape = mixed(mixed(shape, range.global[i]), range.local ? range.local[i] : 0);
    for (u32 i = 0; i < kernel->count; i++) shape = mixed(shape, kernel->arguments[i].extent);
    return shape | 1;
}

static int is_listed(const volatile u64 *list, int length, u64 value) {
    for (int i = 0; i < length && list[i]; i++)
        if (list[i] == value) return 1;
    return 0;
}

static struct contents *offer(const struct object *kernel, u64 ordinal, struct range range) {
    const struct tally *tally = kernel->tally;
    if (!range.global || range.dimensions < 1 || range.dimensions > 3) return NULL;
    u64 shape = tally->wants_shapes ? shape_of(kernel, range) : 0;
    if (!is_listed(tally->numbers, NUMBERS, ordinal) && (!shape || is_listed(tally->shapes, SHAPES, shape)))
        return NULL;
    struct call call = begin(OFFER);
    put(&call, tally - tallies), put(&call, ordinal), put(&call, shape);
    size_t size = range.dimensions * sizeof(size_t);
    put_bytes(&call, range.offset, size), put_bytes(&call, range.global, size), put_bytes(&call, range.local, size);
    put_arguments(&call, kernel);
    return read_request(&call);
}

// How many launches this one's time stands for, or 0 to leave it untimed. An event costs a GPU some microseconds, so
// a short and frequent kernel is sampled. The golden ratio keeps the sample out of step with the program's loops.
static u64 weight_of(const struct tally *tally, u64 ordinal) {
    if (tally->timed < ALL_TIMED || tally->timed_nanoseconds > tally->timed * SHORT_NANOSECONDS) return 1;
    return ordinal * 0x9E3779B97F4A7C15 >> (64 - SAMPLE_BITS) ? 0 : 1 << SAMPLE_BITS;
}

static int launch(handle queue, handle kernel, u32 dimensions, sizes offset, sizes global, sizes local, u32 waits,
                  const handle *list, handle *event) {
    struct object *object = find(kernel);
    struct tally *tally = object && queue && !waits == !list ? tally_of(queue, object) : NULL;
    if (!tally)
        return driver.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, waits, list, event);
    u64 ordinal = __atomic_add_fetch(&tally->launches, 1, __ATOMIC_RELAXED);
    struct contents *contents = offer(object, ordinal, (struct range){dimensions, offset, global, local});
    u64 weight = event || contents ? 1 : weight_of(tally, ordinal);
    handle own = NULL, read = NULL, *done = weight ? &own : NULL;
    if (contents) read_before(contents, queue, waits, list), read = last_read(contents);
    if (read) waits = 1, list = &read;  // which itself waits for the program's list
    int error = driver.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, waits, list, done);
    if (error) __atomic_sub_fetch(&tally->launches, 1, __ATOMIC_RELAXED);
    if (contents) read_after(contents, queue, own, error);
    if (error || !own) return error;
    if (event) driver.clRetainEvent(*event = own);
    collect(1);
    when_complete(own, tally, weight, NULL);
    if (contents) collect(1);
    return 0;
}

static int launch_task(handle queue, handle kernel, u32 waits, const handle *list, handle *event) {
    const size_t one = 1;
    return launch(queue, kernel, 1, NULL, &one, &one, waits, list, event);
}

void hook_launches(struct api *hooks) {
    hooks->clEnqueueNDRangeKernel = launch;
    hooks->clEnqueueTask = launch_task;
}
