// The entry points that a loader looks for. Some loaders skip a layer that lacks any of the four.
#include "recorder.h"
#define EXPORTED __attribute__((visibility("default")))

struct api driver;
static void *dispatch[DISPATCH_ENTRIES];  // a loader fills the gaps with its own

EXPORTED int clGetLayerInfo(u32 name, size_t room, void *value, size_t *size) {
    if (name != CL_LAYER_API_VERSION || (value && room < sizeof(u32))) return CL_INVALID_VALUE;
    if (value) *(u32 *)value = CL_LAYER_API_VERSION_100;
    if (size) *size = sizeof(u32);
    return 0;
}

// A process may have several loaders. All calls go on through the first, which therefore must stay loaded.
// A loader takes up its layers only once it is asked for platforms. A library that gets its queue from the program,
// as CLBlast does from pyopencl, never asks the system's loader, so it is asked here.
static void join_loaders(void) {
    struct { const char *file; void *rest[3]; } found;
    if (!dladdr || !dlopen || !dlsym || !dladdr(driver.clFinish, &found)) return;
    void *first = dlopen(found.file, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    void *usual = dlopen("libOpenCL.so.1", RTLD_LAZY);
    int (*platforms)(u32, handle *, u32 *) = first && usual && usual != first ? dlsym(usual, "clGetPlatformIDs") : NULL;
    u32 count;
    if (platforms) platforms(0, NULL, &count);
}

static int start(void *const *target) {
    if (!open_channel()) return 0;
    struct api hooks = {0};
    hook_objects(&hooks), hook_programs(&hooks), hook_kernels(&hooks), hook_launches(&hooks), hook_queues(&hooks);
#define CONNECT(place, result, name, ...) driver.name = target[place], dispatch[place] = hooks.name;
    ENTRY_POINTS(CONNECT)
    return 1;
}

EXPORTED int clInitLayer(u32 entries, void *const *target, u32 *own_entries, void ***own) {
    static u64 lock[8];
    static int started;
    if (entries < DISPATCH_ENTRIES) return CL_INVALID_VALUE;
    pthread_mutex_lock(lock);
    int is_first = !started, usable = started = started || start(target);
    pthread_mutex_unlock(lock);
    if (is_first && usable) join_loaders();  // which comes back here
    *own_entries = DISPATCH_ENTRIES, *own = dispatch;
    return usable ? 0 : CL_INVALID_OPERATION;
}

EXPORTED int clInitLayerWithProperties(u32 entries, void *const *target, u32 *own_entries, void ***own, void *unused) {
    (void)unused;
    return clInitLayer(entries, target, own_entries, own);
}

EXPORTED int clDeinitLayer(void) { return 0; }
