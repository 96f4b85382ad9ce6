// The objects that the program holds, by handle. Only this tells an argument that is memory from a number.
#include "recorder.h"

enum { CHAIN_BITS = 16 };
static struct object *chains[1 << CHAIN_BITS];
static u64 lock[8];

u64 mixed(u64 hash, u64 value) { return ((hash << 23 | hash >> 41) ^ value) * 0x9E3779B97F4A7C15; }

// A property of 4 or 8 bytes, or 0.
u64 number(query *ask, handle object, u32 name, size_t size) {
    union { u64 wide; u32 narrow; } value = {0};
    return ask(object, name, size, &value, NULL) ? 0 : size == sizeof(u32) ? value.narrow : value.wide;
}

static struct object **link_to(handle key) {
    struct object **link = &chains[mixed(0, (u64)key) >> (64 - CHAIN_BITS)];
    while (*link && (*link)->key != key) link = &(*link)->next;
    return link;
}

static void drop(struct object **link) {
    struct object *object = *link;
    *link = object->next;
    for (u32 i = 0; i < object->count; i++) free(object->arguments[i].bytes);
    free(object->arguments), free(object);
}

// For a handle that the calling thread holds, so that no other thread can drop it.
struct object *find(handle key) {
    pthread_mutex_lock(lock);
    struct object *object = *link_to(key);
    pthread_mutex_unlock(lock);
    return object;
}

// For any bytes. Those that are no handle give a VALUE.
struct object copy_of(handle key) {
    pthread_mutex_lock(lock);
    struct object *object = *link_to(key), copy = object ? *object : (struct object){.kind = VALUE};
    pthread_mutex_unlock(lock);
    return copy;
}

struct object *remember(handle key, enum kind kind) {
    struct object *object = key ? calloc(1, sizeof *object) : NULL;
    if (!object) return NULL;
    *object = (struct object){.key = key, .kind = kind, .references = 1};
    if (kind == BUFFER || kind == IMAGE) object->extent = number(driver.clGetMemObjectInfo, key, CL_MEM_SIZE, 8);
    pthread_mutex_lock(lock);
    struct object **link = link_to(key);
    if (*link) drop(link);
    object->next = *link, *link = object;
    pthread_mutex_unlock(lock);
    return object;
}

// Comes before the driver's own release, after which another thread may be given the same handle.
static handle counted(handle key, int change) {
    pthread_mutex_lock(lock);
    struct object **link = link_to(key);
    if (*link && !((*link)->references += change)) drop(link);
    pthread_mutex_unlock(lock);
    return key;
}

#define COUNTERS(X) \
    X(clRetainMemObject, 1) X(clRetainSampler, 1) X(clRetainKernel, 1) \
    X(clReleaseMemObject, -1) X(clReleaseSampler, -1) X(clReleaseKernel, -1)

#define TEXTURE (handle a, u64 b, u32 c, int d, u32 e, int *f), (a, b, c, d, e, f)
#define CREATORS(X) \
    X(clCreateBuffer, BUFFER, (handle a, u64 b, size_t c, void *d, int *e), (a, b, c, d, e)) \
    X(clCreateBufferWithProperties, BUFFER, (handle a, void *b, u64 c, size_t d, void *e, int *f), (a, b, c, d, e, f)) \
    X(clCreateSubBuffer, BUFFER, (handle a, u64 b, u32 c, void *d, int *e), (a, b, c, d, e)) \
    X(clCreateImage, IMAGE, (handle a, u64 b, void *c, void *d, void *e, int *f), (a, b, c, d, e, f)) \
    X(clCreateImageWithProperties, IMAGE, (handle a, void *b, u64 c, void *d, void *e, void *f, int *g), \
      (a, b, c, d, e, f, g)) \
    X(clCreateImage2D, IMAGE, (handle a, u64 b, void *c, size_t d, size_t e, size_t f, void *g, int *h), \
      (a, b, c, d, e, f, g, h)) \
    X(clCreateImage3D, IMAGE, \
      (handle a, u64 b, void *c, size_t d, size_t e, size_t f, size_t g, size_t h, void *i, int *j), \
      (a, b, c, d, e, f, g, h, i, j)) \
    X(clCreateSampler, SAMPLER, (handle a, u32 b, u32 c, u32 d, int *e), (a, b, c, d, e)) \
    X(clCreateSamplerWithProperties, SAMPLER, (handle a, void *b, int *c), (a, b, c)) \
    X(clCreatePipe, PIPE, (handle a, u64 b, u32 c, u32 d, void *e, int *f), (a, b, c, d, e, f)) \
    X(clCreateFromGLBuffer, GRAPHICS, (handle a, u64 b, u32 c, int *d), (a, b, c, d)) \
    X(clCreateFromGLRenderbuffer, GRAPHICS, (handle a, u64 b, u32 c, int *d), (a, b, c, d)) \
    X(clCreateFromGLTexture, GRAPHICS, TEXTURE) \
    X(clCreateFromGLTexture2D, GRAPHICS, TEXTURE) \
    X(clCreateFromGLTexture3D, GRAPHICS, TEXTURE) \
    X(clCreateFromEGLImageKHR, GRAPHICS, (handle a, void *b, void *c, u64 d, void *e, int *f), (a, b, c, d, e, f))

#define COUNTER(name, change) static int name(handle key) { return driver.name(counted(key, change)); }
#define CREATOR(...) CREATOR_OF(__VA_ARGS__)
#define CREATOR_OF(name, kind, parameters, arguments) \
    static handle name parameters { \
        handle made = driver.name arguments; \
        remember(made, kind); \
        return made; \
    }
COUNTERS(COUNTER)
CREATORS(CREATOR)

void hook_objects(struct api *hooks) {
#define HOOK(name, ...) hooks->name = name;
    COUNTERS(HOOK)
    CREATORS(HOOK)
}
