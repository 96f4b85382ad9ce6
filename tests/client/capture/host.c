// A host program with several ways to behave. Its first argument chooses one.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { COUNT = 64 };
static const char *source = "kernel void add(global int *x, int n) { x[get_global_id(0)] += n; }\n"
                            "kernel void wild(global int *x, int n) { x[(long)n << 40] = 1; }\n";
static cl_device_id device;
static cl_context context;
static cl_program program;
static volatile sig_atomic_t signals;

static void count_signal(int number) { signals += number != 0; }

static long resident_pages(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%*d %ld", &pages) != 1) abort();
    fclose(file);
    return pages;
}

// Launch i adds i. Each has a kernel object of its own, as in some libraries.
static int add(const char *name, int launches, int gated) {
    int values[COUNT] = {0};
    const size_t size = COUNT;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    cl_event gate = gated ? clCreateUserEvent(context, NULL) : NULL;
    for (int i = 1; i <= launches; i++) {
        cl_kernel kernel = clCreateKernel(program, name, NULL);
        clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
        clSetKernelArg(kernel, 1, sizeof i, &i);
        if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, gated, gated ? &gate : NULL, NULL)) abort();
        clReleaseKernel(kernel);
        if (i % 100 == 0) clFinish(queue);
    }
    if (gated) clSetUserEventStatus(gate, CL_COMPLETE);
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL);
    clReleaseMemObject(buffer);
    clReleaseCommandQueue(queue);
    return values[0];
}

static void *add_in_thread(void *unused) { return add("add", 50, 0) == 1275 ? unused : (abort(), unused); }

static _Atomic int has_launched;

static void launch_from_callback(cl_event event, cl_int status, void *kernel) {
    cl_command_queue queue;
    clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof queue, &queue, NULL);
    if (status || clEnqueueTask(queue, kernel, 0, NULL, NULL)) abort();
    has_launched = 1;
}

static void launch_indirectly(void) {
    int values[2] = {1, 2};
    cl_command_queue queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    cl_kernel kernel = clCreateKernel(program, "add", NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    clSetKernelArg(kernel, 1, sizeof *values, values);
    cl_event gate = clCreateUserEvent(context, NULL), marker;
    clEnqueueMarkerWithWaitList(queue, 1, &gate, &marker);
    clSetEventCallback(marker, CL_COMPLETE, launch_from_callback, kernel);
    clSetUserEventStatus(gate, CL_COMPLETE);
    while (!has_launched) usleep(1000);
    clFinish(queue);
}

int main(int count, char **words) {
    const char *way = count > 1 ? words[1] : "";
    alarm(180);  // a test that fails leaves no process
    cl_platform_id platform;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return 99;
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 0, NULL, NULL, NULL, NULL)) return 98;
    setbuf(stdout, NULL);
    printf("sum %d\n", add("add", 5, !strcmp(way, "gated")));
    if (!strcmp(way, "threads")) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, add_in_thread, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
        char child[4096];
        snprintf(child, sizeof child, "'%s'", words[0]);
        return system(child) ? 97 : 7;
    }
    if (!strcmp(way, "callback")) launch_indirectly();
    if (!strcmp(way, "crash")) add("wild", 1, 0);
    if (!strcmp(way, "many")) {
        add("add", 1000, 0);
        long before = resident_pages();
        add("add", atoi(words[2]), 0);
        printf("grew %ld pages\n", resident_pages() - before);
    }
    if (!strcmp(way, "wait")) {
        signal(SIGINT, count_signal), signal(SIGTERM, count_signal);
        int told = 0;
        printf("waiting as %d\n", getpid());
        while (access("go", F_OK)) {
            while (told < signals) printf("signal %d\n", ++told);
            usleep(1000);
        }
        printf("sum %d after %d signals\n", add("add", 6, 0), signals);
    }
    return 0;
}
