// The parts of libc and OpenCL that the recorder uses, declared here so that it builds with no headers.
// The numbers are those of 64-bit Linux.
#pragma once

typedef __SIZE_TYPE__ size_t;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef void *handle;
#define NULL ((void *)0)

void *malloc(size_t), *calloc(size_t, size_t), free(void *), *memcpy(void *, const void *, size_t);
void *mmap(void *, size_t, int, int, int, long), *dlopen(const char *, int) __attribute__((weak));
char *getenv(const char *), *getcwd(char *, size_t);
size_t strlen(const char *);
long send(int, const void *, size_t, int), recv(int, void *, size_t, int);
int socket(int, int, int), connect(int, const void *, u32), setsockopt(int, int, int, const void *, u32);
int open(const char *, int, ...), close(int), snprintf(char *, size_t, const char *, ...);
int pthread_mutex_lock(void *), pthread_mutex_unlock(void *), *__errno_location(void);
int dladdr(const void *, void *) __attribute__((weak));
void *dlsym(void *, const char *) __attribute__((weak));

enum {
    EINTR = 4, AF_UNIX = 1, SOCK_STREAM = 1, SOL_SOCKET = 1, SO_RCVTIMEO = 20, SO_SNDTIMEO = 21,
    MSG_NOSIGNAL = 0x4000, O_RDWR = 2, O_CLOEXEC = 0x80000, PROT_READ_WRITE = 3, MAP_SHARED = 1,
    RTLD_LAZY = 1, RTLD_NOLOAD = 4, RTLD_NODELETE = 0x1000,
};

enum {
    CL_COMPLETE = 0, CL_QUEUE_PROFILING_ENABLE = 2, CL_MEM_READ_WRITE = 1,
    CL_INVALID_VALUE = -30, CL_INVALID_OPERATION = -59,
    CL_DEVICE_NAME = 0x102B, CL_QUEUE_CONTEXT = 0x1090, CL_QUEUE_DEVICE = 0x1091, CL_QUEUE_PROPERTIES = 0x1093,
    CL_MEM_TYPE = 0x1100, CL_MEM_SIZE = 0x1102, CL_MEM_ASSOCIATED_MEMOBJECT = 0x1107, CL_MEM_OFFSET = 0x1108,
    CL_IMAGE_FORMAT = 0x1110, CL_IMAGE_ELEMENT_SIZE = 0x1111, CL_IMAGE_WIDTH = 0x1114, CL_IMAGE_HEIGHT = 0x1115,
    CL_IMAGE_DEPTH = 0x1116, CL_IMAGE_ARRAY_SIZE = 0x1117, CL_IMAGE_BUFFER = 0x1118,
    CL_SAMPLER_NORMALIZED_COORDS = 0x1152, CL_SAMPLER_ADDRESSING_MODE = 0x1153, CL_SAMPLER_FILTER_MODE = 0x1154,
    CL_PROGRAM_NUM_DEVICES = 0x1162, CL_PROGRAM_SOURCE = 0x1164, CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166, CL_PROGRAM_IL = 0x1169, CL_PROGRAM_DEVICES = 0x1163, CL_DEVICE_VERSION = 0x102F,
    CL_KERNEL_FUNCTION_NAME = 0x1190, CL_KERNEL_NUM_ARGS = 0x1191,
    CL_EVENT_COMMAND_QUEUE = 0x11D0, CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_KERNEL_EXEC_INFO_SVM_PTRS = 0x11B6,
    CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283,
    CL_LAYER_API_VERSION = 0x4240, CL_LAYER_API_VERSION_100 = 100,
};

typedef int query(handle, u32, size_t, void *, size_t *);
typedef void notice(handle event, int status, void *data);
typedef const size_t *sizes;
#define INFO handle, u32, size_t, void *, size_t *
#define EVENTS u32, const handle *, handle *

// Each entry point, with its place in a loader's dispatch table.
#define ENTRY_POINTS(X) \
    X(3, int, clGetDeviceInfo, INFO) \
    X(9, handle, clCreateCommandQueue, handle, handle, u64, int *) \
    X(11, int, clReleaseCommandQueue, handle) \
    X(12, int, clGetCommandQueueInfo, INFO) \
    X(14, handle, clCreateBuffer, handle, u64, size_t, void *, int *) \
    X(15, handle, clCreateImage2D, handle, u64, void *, size_t, size_t, size_t, void *, int *) \
    X(16, handle, clCreateImage3D, handle, u64, void *, size_t, size_t, size_t, size_t, size_t, void *, int *) \
    X(17, int, clRetainMemObject, handle) \
    X(18, int, clReleaseMemObject, handle) \
    X(20, int, clGetMemObjectInfo, INFO) \
    X(21, int, clGetImageInfo, INFO) \
    X(22, handle, clCreateSampler, handle, u32, u32, u32, int *) \
    X(23, int, clRetainSampler, handle) \
    X(24, int, clReleaseSampler, handle) \
    X(25, int, clGetSamplerInfo, INFO) \
    X(27, handle, clCreateProgramWithBinary, handle, u32, const handle *, sizes, const char **, int *, int *) \
    X(30, int, clBuildProgram, handle, u32, const handle *, const char *, void *, void *) \
    X(32, int, clGetProgramInfo, INFO) \
    X(34, handle, clCreateKernel, handle, const char *, int *) \
    X(35, int, clCreateKernelsInProgram, handle, u32, handle *, u32 *) \
    X(36, int, clRetainKernel, handle) \
    X(37, int, clReleaseKernel, handle) \
    X(38, int, clSetKernelArg, handle, u32, size_t, const void *) \
    X(39, int, clGetKernelInfo, INFO) \
    X(41, int, clWaitForEvents, u32, const handle *) \
    X(42, int, clGetEventInfo, INFO) \
    X(43, int, clRetainEvent, handle) \
    X(44, int, clReleaseEvent, handle) \
    X(45, int, clGetEventProfilingInfo, INFO) \
    X(46, int, clFlush, handle) \
    X(47, int, clFinish, handle) \
    X(48, int, clEnqueueReadBuffer, handle, handle, u32, size_t, size_t, void *, EVENTS) \
    X(50, int, clEnqueueCopyBuffer, handle, handle, handle, size_t, size_t, size_t, EVENTS) \
    X(51, int, clEnqueueReadImage, handle, handle, u32, sizes, sizes, size_t, size_t, void *, EVENTS) \
    X(54, int, clEnqueueCopyImageToBuffer, handle, handle, handle, sizes, sizes, size_t, EVENTS) \
    X(56, void *, clEnqueueMapBuffer, handle, handle, u32, u64, size_t, size_t, EVENTS, int *) \
    X(57, void *, clEnqueueMapImage, handle, handle, u32, u64, sizes, sizes, size_t *, size_t *, EVENTS, int *) \
    X(59, int, clEnqueueNDRangeKernel, handle, handle, u32, sizes, sizes, sizes, EVENTS) \
    X(60, int, clEnqueueTask, handle, handle, EVENTS) \
    X(66, handle, clCreateFromGLBuffer, handle, u64, u32, int *) \
    X(67, handle, clCreateFromGLTexture2D, handle, u64, u32, int, u32, int *) \
    X(68, handle, clCreateFromGLTexture3D, handle, u64, u32, int, u32, int *) \
    X(69, handle, clCreateFromGLRenderbuffer, handle, u64, u32, int *) \
    X(81, int, clSetEventCallback, handle, int, notice *, void *) \
    X(82, handle, clCreateSubBuffer, handle, u64, u32, void *, int *) \
    X(84, handle, clCreateUserEvent, handle, int *) \
    X(85, int, clSetUserEventStatus, handle, int) \
    X(86, int, clEnqueueReadBufferRect, handle, handle, u32, sizes, sizes, sizes, size_t, size_t, size_t, size_t, \
      void *, EVENTS) \
    X(96, handle, clCreateImage, handle, u64, void *, void *, void *, int *) \
    X(98, int, clCompileProgram, handle, u32, const handle *, const char *, u32, const handle *, const char **, \
      void *, void *) \
    X(99, handle, clLinkProgram, handle, u32, const handle *, const char *, u32, const handle *, void *, void *, \
      int *) \
    X(108, handle, clCreateFromGLTexture, handle, u64, u32, int, u32, int *) \
    X(119, handle, clCreateFromEGLImageKHR, handle, void *, void *, u64, void *, int *) \
    X(123, handle, clCreateCommandQueueWithProperties, handle, handle, const u64 *, int *) \
    X(124, handle, clCreatePipe, handle, u64, u32, u32, void *, int *) \
    X(131, int, clEnqueueSVMMap, handle, u32, u64, void *, size_t, EVENTS) \
    X(133, handle, clCreateSamplerWithProperties, handle, void *, int *) \
    X(134, int, clSetKernelArgSVMPointer, handle, u32, const void *) \
    X(135, int, clSetKernelExecInfo, handle, u32, size_t, const void *) \
    X(137, handle, clCloneKernel, handle, int *) \
    X(145, int, clSetProgramSpecializationConstant, handle, u32, size_t, const void *) \
    X(146, handle, clCreateBufferWithProperties, handle, void *, u64, size_t, void *, int *) \
    X(147, handle, clCreateImageWithProperties, handle, void *, u64, void *, void *, void *, int *)
enum { DISPATCH_ENTRIES = 148 };

struct api {
#define MEMBER(place, result, name, ...) result (*name)(__VA_ARGS__);
    ENTRY_POINTS(MEMBER)
};
