// Takes the times of launches that have ended. It looks whenever the program launches or has waited, so it needs
// no thread, no callback, and no call to a driver while the process exits.
#include "recorder.h"

enum { AFTER_A_WAIT = 8, MOST_PROPERTIES = 64 };

struct pending { struct pending *next; handle event; struct tally *tally; u64 weight; struct contents *contents; };

static struct pending *first, **last = &first;
static u64 lock[8];
static _Atomic long user_events, callbacks;

// While a user event is unset or a callback is due, a queue may be waiting for the thread that would wait for it.
int may_block(void) { return user_events <= 0 && !callbacks; }

static void append(struct pending *pending) {
    pthread_mutex_lock(lock);
    pending->next = NULL, *last = pending, last = &pending->next;
    pthread_mutex_unlock(lock);
}

static struct pending *take(void) {
    pthread_mutex_lock(lock);
    struct pending *pending = first;
    if (pending && !(first = pending->next)) last = &first;
    pthread_mutex_unlock(lock);
    return pending;
}

void when_complete(handle event, struct tally *tally, u64 weight, struct contents *contents) {
    struct pending *pending = malloc(sizeof *pending);
    if (!pending) return;
    *pending = (struct pending){NULL, event, tally, weight, contents};
    append(pending);
}

// Sixteen buckets for each power of two.
static void add_time(struct tally *tally, handle event, u64 weight) {
    u64 start, end;
    if (driver.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL) ||
        driver.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL) || end < start)
        return;
    u64 time = end - start, shift = 59 - __builtin_clzl(time | 16), bucket = 16 * shift + (time >> shift);
    if (bucket >= BUCKETS) return;
    __atomic_add_fetch(&tally->buckets[bucket].nanoseconds, time * weight, __ATOMIC_RELAXED);
    __atomic_add_fetch(&tally->buckets[bucket].count, weight, __ATOMIC_RELAXED);
    __atomic_add_fetch(&tally->timed_nanoseconds, time, __ATOMIC_RELAXED);
    __atomic_add_fetch(&tally->timed, 1, __ATOMIC_RELAXED);
}

// Stops at the `patience`th that still runs. Those go to the back, so a stalled queue holds up no other.
void collect(int patience) {
    for (struct pending *pending; patience && (pending = take());) {
        int status = number(driver.clGetEventInfo, pending->event, CL_EVENT_COMMAND_EXECUTION_STATUS, 4);
        if (status > CL_COMPLETE) {
            append(pending), patience--;
            continue;
        }
        if (pending->contents) deliver(pending->contents);
        else add_time(pending->tally, pending->event, pending->weight), driver.clReleaseEvent(pending->event);
        free(pending);
    }
}

static handle create_queue(handle context, handle device, u64 properties, int *error) {
    handle queue = driver.clCreateCommandQueue(context, device, properties | CL_QUEUE_PROFILING_ENABLE, error);
    return queue ? queue : driver.clCreateCommandQueue(context, device, properties, error);
}

static handle create_queue_with_properties(handle context, handle device, const u64 *given, int *error) {
    u64 own[MOST_PROPERTIES + 1] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE};
    const u64 *pair = given;
    for (int count = 2; pair && *pair && count < MOST_PROPERTIES; pair += 2)
        if (*pair == CL_QUEUE_PROPERTIES) own[1] |= pair[1];
        else own[count++] = pair[0], own[count++] = pair[1];
    handle queue = pair && *pair ? NULL : driver.clCreateCommandQueueWithProperties(context, device, own, error);
    return queue ? queue : driver.clCreateCommandQueueWithProperties(context, device, given, error);
}

static handle create_user_event(handle context, int *error) {
    handle event = driver.clCreateUserEvent(context, error);
    user_events += event != NULL;
    return event;
}

static int set_user_event(handle event, int status) {
    int error = driver.clSetUserEventStatus(event, status);
    user_events -= !error;
    return error;
}

struct callback { notice *function; void *data; };

static void call_back(handle event, int status, void *given) {
    struct callback *callback = given;
    callback->function(event, status, callback->data);
    free(callback), callbacks--;
}

static int set_callback(handle event, int status, notice *function, void *data) {
    struct callback *callback = function ? malloc(sizeof *callback) : NULL;
    if (!callback) return driver.clSetEventCallback(event, status, function, data);
    *callback = (struct callback){function, data}, callbacks++;
    int error = driver.clSetEventCallback(event, status, call_back, callback);
    if (error) free(callback), callbacks--;
    return error;
}

// The calls after which the program may know that a launch has ended, each with the condition for that.
#define LIST u32 waits, const handle *list, handle *event
#define WAITS(X) \
    X(int, clFinish, 1, (handle a), (a)) \
    X(int, clReleaseCommandQueue, 1, (handle a), (a)) \
    X(int, clWaitForEvents, 1, (u32 a, const handle *b), (a, b)) \
    X(int, clGetEventInfo, !result && b == CL_EVENT_COMMAND_EXECUTION_STATUS && d && *(int *)d == CL_COMPLETE, \
      (handle a, u32 b, size_t c, void *d, size_t *e), (a, b, c, d, e)) \
    X(int, clEnqueueReadBuffer, blocks, (handle a, handle b, u32 blocks, size_t c, size_t d, void *e, LIST), \
      (a, b, blocks, c, d, e, waits, list, event)) \
    X(int, clEnqueueReadBufferRect, blocks, \
      (handle a, handle b, u32 blocks, sizes c, sizes d, sizes e, size_t f, size_t g, size_t h, size_t i, \
       void *j, LIST), \
      (a, b, blocks, c, d, e, f, g, h, i, j, waits, list, event)) \
    X(int, clEnqueueReadImage, blocks, \
      (handle a, handle b, u32 blocks, sizes c, sizes d, size_t e, size_t f, void *g, LIST), \
      (a, b, blocks, c, d, e, f, g, waits, list, event)) \
    X(int, clEnqueueSVMMap, blocks, (handle a, u32 blocks, u64 b, void *c, size_t d, LIST), \
      (a, blocks, b, c, d, waits, list, event)) \
    X(void *, clEnqueueMapBuffer, blocks, (handle a, handle b, u32 blocks, u64 c, size_t d, size_t e, LIST, int *f), \
      (a, b, blocks, c, d, e, waits, list, event, f)) \
    X(void *, clEnqueueMapImage, blocks, \
      (handle a, handle b, u32 blocks, u64 c, sizes d, sizes e, size_t *f, size_t *g, LIST, int *h), \
      (a, b, blocks, c, d, e, f, g, waits, list, event, h))

#define WAIT(type, name, condition, parameters, arguments) \
    static type name parameters { \
        type result = driver.name arguments; \
        if (condition) collect(AFTER_A_WAIT); \
        return result; \
    }
WAITS(WAIT)

void hook_queues(struct api *hooks) {
    hooks->clCreateCommandQueue = create_queue;
    hooks->clCreateCommandQueueWithProperties = create_queue_with_properties;
    hooks->clCreateUserEvent = create_user_event;
    hooks->clSetUserEventStatus = set_user_event;
    hooks->clSetEventCallback = set_callback;
#define HOOK(type, name, ...) hooks->name = name;
    WAITS(HOOK)
}
