// Reads the memory that clwatch asks for, just before and just after one launch.
// Each read waits for the one before it, so this holds on a queue that is out of order too.
#include "recorder.h"

struct part { handle memory; size_t offset, size, region[3]; void *bytes[2]; };  // a buffer has no region

struct contents {
    u64 ticket, count;
    handle last;        // the event of the latest read
    int unsent[2];      // by stage
    enum stage ending;  // AFTER, unless something has gone wrong
    struct part parts[];
};

struct contents *read_request(struct call *call) {
    u64 count = get(call);
    struct contents *contents = calloc(1, sizeof *contents + count * sizeof(struct part));
    for (u64 i = 0; i < count; i++) {
        struct part part = {.memory = (handle)get(call)};
        part.offset = get(call), part.size = get(call);
        for (int axis = 0; axis < 3; axis++) part.region[axis] = get(call);
        if (contents) contents->parts[i] = part;
    }
    u64 ticket = end(call);
    if (!ticket || !contents) return free(contents), NULL;
    contents->ticket = ticket, contents->count = count, contents->ending = AFTER;
    return contents;
}

handle last_read(const struct contents *contents) { return contents->last; }

static int read_part(handle queue, struct part *part, void *to, u32 waits, const handle *list, handle *done) {
    const size_t origin[3] = {0}, *region = part->region;
    handle from = part->memory, copied = NULL;
    int error = *region ? driver.clEnqueueReadImage(queue, from, 0, origin, region, 0, 0, to, waits, list, done)
                        : driver.clEnqueueReadBuffer(queue, from, 0, part->offset, part->size, to, waits, list, done);
    if (error != CL_INVALID_OPERATION) return error;
    // The host may not read this memory, but may read a copy.
    handle context = (handle)number(driver.clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, 8);
    handle copy = driver.clCreateBuffer(context, CL_MEM_READ_WRITE, part->size, NULL, &error);
    if (error) return error;
    error = *region ? driver.clEnqueueCopyImageToBuffer(queue, from, copy, origin, region, 0, waits, list, &copied)
                    : driver.clEnqueueCopyBuffer(queue, from, copy, part->offset, 0, part->size, waits, list, &copied);
    if (!error) {
        error = driver.clEnqueueReadBuffer(queue, copy, 0, 0, part->size, to, 1, &copied, done);
        driver.clReleaseEvent(copied);
    }
    driver.clReleaseMemObject(copy);
    return error;
}

static void read_all(struct contents *contents, enum stage stage, handle queue, u32 waits, const handle *list) {
    for (u64 i = 0; i < contents->count && contents->ending == AFTER; i++) {
        struct part *part = &contents->parts[i];
        handle done = NULL;
        void *to = part->bytes[stage] = malloc(part->size);
        if (!to || read_part(queue, part, to, waits, list, &done)) {
            contents->ending = UNREADABLE;
            break;
        }
        if (contents->last) driver.clReleaseEvent(contents->last);
        contents->last = done, waits = 1, list = &contents->last;
    }
    contents->unsent[stage] = 1;
}

static void send_stage(struct contents *contents, enum stage stage) {
    if (contents->last && (int)number(driver.clGetEventInfo, contents->last, CL_EVENT_COMMAND_EXECUTION_STATUS, 4))
        contents->ending = UNREADABLE;
    if (!contents->unsent[stage] || contents->ending != AFTER) return;
    struct call call = begin(CONTENTS);
    put(&call, contents->ticket), put(&call, stage), put(&call, contents->count);
    for (struct part *part = contents->parts; part < contents->parts + contents->count; part++) {
        put_bytes(&call, part->bytes[stage], part->size);
        free(part->bytes[stage]), part->bytes[stage] = NULL;
    }
    end(&call);
    contents->unsent[stage] = 0;
}

// The inputs are sent before the kernel runs, so a kernel that crashes the program is kept.
void read_before(struct contents *contents, handle queue, u32 waits, const handle *list) {
    read_all(contents, BEFORE, queue, waits, list);
    if (!may_block()) return;
    for (u32 i = 0; contents->last && i < waits; i++) {  // the program may have meant to flush these later
        handle other = (handle)number(driver.clGetEventInfo, list[i], CL_EVENT_COMMAND_QUEUE, 8);
        if (other) driver.clFlush(other);
    }
    if (contents->last) driver.clWaitForEvents(1, &contents->last);
    send_stage(contents, BEFORE);
}

void read_after(struct contents *contents, handle queue, handle launch, int error) {
    if (error || !launch) contents->ending = REFUSED;
    read_all(contents, AFTER, queue, 1, &launch);
    if (contents->last && !may_block()) return when_complete(contents->last, NULL, 0, contents);
    if (contents->last) driver.clWaitForEvents(1, &contents->last);
    deliver(contents);
}

// Once the last read has ended.
void deliver(struct contents *contents) {
    send_stage(contents, BEFORE), send_stage(contents, AFTER);
    if (contents->ending != AFTER) {
        struct call call = begin(CONTENTS);
        put(&call, contents->ticket), put(&call, contents->ending);
        end(&call);
    }
    for (u64 i = 0; i < contents->count; i++)
        free(contents->parts[i].bytes[BEFORE]), free(contents->parts[i].bytes[AFTER]);
    if (contents->last) driver.clReleaseEvent(contents->last);
    free(contents);
}
