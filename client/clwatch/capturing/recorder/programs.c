// Reports how each program is made. Its record outlives the program's last release, since a kernel can hand the
// handle out again; the next program at that address takes the record over.
#include "recorder.h"

static void note_build(handle program, u64 build) {
    struct object *object = build ? remember(program, OTHER) : NULL;
    if (object) object->build = build;
}

static handle create_with_binary(handle context, u32 count, const handle *devices, sizes lengths,
                                 const char **binaries, int *statuses, int *error) {
    handle program = driver.clCreateProgramWithBinary(context, count, devices, lengths, binaries, statuses, error);
    struct object *object = remember(program, OTHER);
    if (object) {
        struct call call = begin(BINARY);
        put_bytes(&call, binaries[0], lengths[0]);
        object->binary = end(&call);
    }
    return program;
}

// clwatch reads the headers while the driver compiles.
static struct call begin_build(handle program, const char *options, u32 count, const handle *headers,
                               const char **names) {
    char folder[4096];
    struct object known = copy_of(program);
    struct call call = begin(BUILD);
    put(&call, (u64)program), put(&call, known.binary), put(&call, known.build);
    put_info(&call, driver.clGetProgramInfo, program, CL_PROGRAM_SOURCE);
    put_info(&call, driver.clGetProgramInfo, program, CL_PROGRAM_IL);
    put_text(&call, options), put_text(&call, getcwd(folder, sizeof folder));
    handle devices[64] = {0};
    driver.clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof devices, devices, NULL);
    put_info(&call, driver.clGetDeviceInfo, devices[0], CL_DEVICE_VERSION);
    put(&call, count = headers && names ? count : 0);
    for (u32 i = 0; i < count; i++)
        put_text(&call, names[i]), put_info(&call, driver.clGetProgramInfo, headers[i], CL_PROGRAM_SOURCE);
    return call;
}

static int end_build(struct call *call, handle program, int error, int is_whole) {
    put(call, error != 0), put(call, is_whole);
    u64 build = end(call);
    if (!error) note_build(program, build);
    return error;
}

static int build(handle program, u32 count, const handle *devices, const char *options, void *notify, void *data) {
    struct call call = begin_build(program, options, 0, NULL, NULL);
    return end_build(&call, program, driver.clBuildProgram(program, count, devices, options, notify, data), 1);
}

static int compile(handle program, u32 count, const handle *devices, const char *options, u32 header_count,
                   const handle *headers, const char **names, void *notify, void *data) {
    struct call call = begin_build(program, options, header_count, headers, names);
    int error = driver.clCompileProgram(program, count, devices, options, header_count, headers, names, notify, data);
    return end_build(&call, program, error, 0);
}

static handle link(handle context, u32 count, const handle *devices, const char *options, u32 part_count,
                   const handle *parts, void *notify, void *data, int *error) {
    handle program = driver.clLinkProgram(context, count, devices, options, part_count, parts, notify, data, error);
    if (program) {
        struct call call = begin(LINK);
        put_text(&call, options), put(&call, part_count);
        for (u32 i = 0; i < part_count; i++) put(&call, copy_of(parts[i]).binary), put(&call, copy_of(parts[i]).build);
        note_build(program, end(&call));
    }
    return program;
}

// A binary that the program takes out may come back, and is then known by its source.
static int get_info(handle program, u32 name, size_t room, void *value, size_t *size) {
    int error = driver.clGetProgramInfo(program, name, room, value, size);
    if (error || name != CL_PROGRAM_BINARIES || !value) return error;
    u32 count = number(driver.clGetProgramInfo, program, CL_PROGRAM_NUM_DEVICES, 4);
    size_t *lengths = calloc(count, sizeof *lengths);
    if (lengths && !driver.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, count * sizeof *lengths, lengths, NULL))
        for (u32 i = 0; i < count && i < room / sizeof(char *); i++) {
            struct call call = begin(EXPORT);
            put(&call, copy_of(program).build), put_bytes(&call, ((char **)value)[i], lengths[i]);
            end(&call);
        }
    free(lengths);
    return 0;
}

static int specialize(handle program, u32 constant, size_t size, const void *value) {
    int error = driver.clSetProgramSpecializationConstant(program, constant, size, value);
    if (!error) {
        struct call call = begin(SPECIALIZE);
        put(&call, (u64)program), put(&call, constant), put_bytes(&call, value, size);
        end(&call);
    }
    return error;
}

void hook_programs(struct api *hooks) {
    hooks->clCreateProgramWithBinary = create_with_binary;
    hooks->clBuildProgram = build;
    hooks->clCompileProgram = compile;
    hooks->clLinkProgram = link;
    hooks->clGetProgramInfo = get_info;
    hooks->clSetProgramSpecializationConstant = specialize;
}
