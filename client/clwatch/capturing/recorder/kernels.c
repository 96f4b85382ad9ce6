// Keeps each kernel's current arguments, which OpenCL has no call to ask for.
#include "recorder.h"

static struct object *track(handle kernel, u64 build) {
    struct object *object = remember(kernel, OTHER);
    if (!object) return NULL;
    u32 count = number(driver.clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS, 4);
    object->build = build;
    object->arguments = calloc(count, sizeof *object->arguments);
    object->count = object->arguments ? count : 0;
    for (u32 i = 0; i < object->count; i++) object->arguments[i].kind = UNSET;
    return object;
}

static handle create(handle program, const char *name, int *error) {
    handle kernel = driver.clCreateKernel(program, name, error);
    track(kernel, copy_of(program).build);
    return kernel;
}

static int create_all(handle program, u32 room, handle *kernels, u32 *count) {
    u32 own = 0;
    count = count ? count : &own;
    int error = driver.clCreateKernelsInProgram(program, room, kernels, count);
    for (u32 i = 0; !error && kernels && i < *count; i++) track(kernels[i], copy_of(program).build);
    return error;
}

// The object that an argument names, if it is the size of a handle.
static struct object named_by(const struct argument *argument) {
    if (argument->kind != VALUE || argument->size != sizeof(handle)) return (struct object){.kind = argument->kind};
    return copy_of(*(handle *)argument->bytes);
}

static void store(struct object *kernel, u32 index, enum kind kind, size_t size, const void *value) {
    if (!kernel || index >= kernel->count) return;
    struct argument *argument = &kernel->arguments[index];
    if (kind == VALUE && size > argument->room) {
        free(argument->bytes);
        argument->room = (argument->bytes = malloc(size)) ? size : 0;
    }
    argument->kind = kind == VALUE && size > argument->room ? UNSET : kind;
    argument->size = size;
    if (argument->kind == VALUE) memcpy(argument->bytes, value, size);
    argument->extent = kind == LOCAL ? size : named_by(argument).extent;
}

static int set_argument(handle kernel, u32 index, size_t size, const void *value) {
    int error = driver.clSetKernelArg(kernel, index, size, value);
    if (!error) store(find(kernel), index, value ? VALUE : LOCAL, size, value);
    return error;
}

static int set_pointer(handle kernel, u32 index, const void *pointer) {
    int error = driver.clSetKernelArgSVMPointer(kernel, index, pointer);
    if (!error) store(find(kernel), index, pointer ? SVM : VALUE, sizeof pointer, &pointer);
    return error;
}

static int set_execution_info(handle kernel, u32 name, size_t size, const void *value) {
    int error = driver.clSetKernelExecInfo(kernel, name, size, value);
    struct object *object = find(kernel);
    if (!error && object && name == CL_KERNEL_EXEC_INFO_SVM_PTRS) object->reaches_svm = size != 0;
    return error;
}

static handle clone(handle kernel, int *error) {
    handle made = driver.clCloneKernel(kernel, error);
    struct object *from = find(kernel), *to = from ? track(made, from->build) : NULL;
    for (u32 i = 0; to && i < from->count; i++)
        store(to, i, from->arguments[i].kind, from->arguments[i].size, from->arguments[i].bytes);
    if (to) to->reaches_svm = from->reaches_svm;
    return made;
}

// Some libraries make a new kernel object for every launch, so the answer is kept by build and name.
struct tally *tally_of(handle queue, struct object *kernel) {
    char name[4096];
    if (kernel->tally || driver.clGetKernelInfo(kernel->key, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL))
        return kernel->tally;
    u64 hash = mixed(0, kernel->build);
    for (const char *letter = name; *letter; letter++) hash = mixed(hash, *letter);
    handle key = (handle)(hash | 1ul << 63);  // no address
    if ((kernel->tally = copy_of(key).tally)) return kernel->tally;
    struct call call = begin(KERNEL);
    put(&call, kernel->build), put_text(&call, name);
    handle device = (handle)number(driver.clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, 8);
    put_info(&call, driver.clGetDeviceInfo, device, CL_DEVICE_NAME);
    kernel->tally = &tallies[end(&call) % TALLIES];
    static u64 lock[8];  // `remember` would free the record that another thread has just made
    pthread_mutex_lock(lock);
    struct object *known = remember(key, VALUE);
    if (known) known->tally = kernel->tally;
    pthread_mutex_unlock(lock);
    return kernel->tally;
}

static void put_buffer(struct call *call, handle buffer) {
    put(call, (u64)buffer);
    for (const u32 *name = (u32[]){CL_MEM_ASSOCIATED_MEMOBJECT, CL_MEM_OFFSET, CL_MEM_SIZE, 0}; *name; name++)
        put(call, buffer ? number(driver.clGetMemObjectInfo, buffer, *name, 8) : 0);
}

static void put_image(struct call *call, handle image) {
    u32 format[2] = {0};
    driver.clGetImageInfo(image, CL_IMAGE_FORMAT, sizeof format, format, NULL);
    put(call, (u64)image), put(call, number(driver.clGetMemObjectInfo, image, CL_MEM_TYPE, 4));
    put(call, format[0]), put(call, format[1]);
    put(call, number(driver.clGetImageInfo, image, CL_IMAGE_ELEMENT_SIZE, 8));
    for (u32 name = CL_IMAGE_WIDTH; name <= CL_IMAGE_ARRAY_SIZE; name++)
        put(call, number(driver.clGetImageInfo, image, name, 8));
    put_buffer(call, (handle)number(driver.clGetImageInfo, image, CL_IMAGE_BUFFER, 8));
}

void put_arguments(struct call *call, const struct object *kernel) {
    put(call, kernel->reaches_svm), put(call, kernel->count);
    for (u32 i = 0; i < kernel->count; i++) {
        const struct argument *argument = &kernel->arguments[i];
        struct object object = named_by(argument);
        enum kind kind = object.kind == OTHER ? VALUE : object.kind;
        put(call, kind);
        if (kind == VALUE) put_bytes(call, argument->bytes, argument->size);
        if (kind == LOCAL) put(call, argument->size);
        if (kind == BUFFER) put_buffer(call, object.key);
        if (kind == IMAGE) put_image(call, object.key);
        for (u32 name = CL_SAMPLER_NORMALIZED_COORDS; kind == SAMPLER && name <= CL_SAMPLER_FILTER_MODE; name++)
            put(call, number(driver.clGetSamplerInfo, object.key, name, 4));
    }
}

void hook_kernels(struct api *hooks) {
    hooks->clCreateKernel = create;
    hooks->clCreateKernelsInProgram = create_all;
    hooks->clCloneKernel = clone;
    hooks->clSetKernelArg = set_argument;
    hooks->clSetKernelArgSVMPointer = set_pointer;
    hooks->clSetKernelExecInfo = set_execution_info;
}
