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
static void keep_loaded(void *function) {
    struct { const char *file; void *rest[3]; } found;
    if (dladdr && dlopen && dladdr(function, &found)) dlopen(found.file, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

static int start(void *const *target) {
    if (!open_channel()) return 0;
    struct api hooks = {0};
    hook_objects(&hooks), hook_programs(&hooks), hook_kernels(&hooks), hook_launches(&hooks), hook_queues(&hooks);
#define CONNECT(place, result, name, ...) driver.name = target[place], dispatch[place] = hooks.name;
    ENTRY_POINTS(CONNECT)
    keep_loaded(driver.clFinish);
    return 1;
}

EXPORTED int clInitLayer(u32 entries, void *const *target, u32 *own_entries, void ***own) {
    static u64 lock[8];
    static int started;
    if (entries < DISPATCH_ENTRIES) return CL_INVALID_VALUE;
    pthread_mutex_lock(lock);
    int usable = started = started || start(target);
    pthread_mutex_unlock(lock);
    *own_entries = DISPATCH_ENTRIES, *own = dispatch;
    return usable ? 0 : CL_INVALID_OPERATION;
}

EXPORTED int clInitLayerWithProperties(u32 entries, void *const *target, u32 *own_entries, void ***own, void *unused) {
    (void)unused;
    return clInitLayer(entries, target, own_entries, own);
}

EXPORTED int clDeinitLayer(void) { return 0; }
