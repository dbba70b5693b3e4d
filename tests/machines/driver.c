// A libcuda.so.1 for cards and hosts that the tests do not have. Device memory is host memory, and kernels do nothing,
// except that one with "crash" in its name faults. Macros choose what it is like.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#ifndef VERSION
#define VERSION 12000
#endif
#ifndef CAPABILITY
#define CAPABILITY 89
#endif
#ifndef CONTEXTS
#define CONTEXTS 100
#endif
#ifndef WHEN_FULL
#define WHEN_FULL DEVICE_UNAVAILABLE
#endif
#ifndef MOST_PINNED
#define MOST_PINNED (1ul << 40)
#endif
#ifndef VIRTUAL_MEMORY
#define VIRTUAL_MEMORY 1
#endif

enum { OK = 0, OUT_OF_MEMORY = 2, DEVICE_UNAVAILABLE = 46, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700 };
enum { NOT_REGISTERED = 713, NOT_SUPPORTED = 801, UNKNOWN = 999 };
#define API(name, ...) int own_##name(__VA_ARGS__)

static int succeed(void) { return OK; }

API(cuInit, unsigned flags) {
#ifdef DEVICE_FILE  // which its first user must make
    if (access(DEVICE_FILE, F_OK) && creat(DEVICE_FILE, 0600) < 0) return UNKNOWN;
#endif
    return OK;
}
int cuInit(unsigned flags) { return own_cuInit(flags); }
API(cuDriverGetVersion, int* version) { return *version = VERSION, OK; }
API(cuGetErrorString, int status, const char** text) { return *text = "the stand-in's error", OK; }
API(cuDeviceGetCount, int* count) { return *count = 1, OK; }
API(cuDeviceGet, int* device, int ordinal) { return *device = ordinal, OK; }
API(cuDeviceGetName, char* name, int size, int device) { return snprintf(name, size, "Stand-in"), OK; }
API(cuCtxGetLimit, size_t* value, int limit) { return *value = 1024, OK; }
API(cuMemGetInfo, size_t* unused, size_t* total) { return *unused = *total = 4ul << 30, OK; }

// A P100's figures, by the numbers of CUdevice_attribute.
API(cuDeviceGetAttribute, int* value, int attribute, int device) {
    static const int values[256] = {
        [1] = 1024, [2] = 1024, [3] = 1024, [4] = 64, [5] = 0x7fffffff, [6] = 65535, [7] = 65535, [10] = 32,
        [12] = 65536, [13] = 1480000, [16] = 56, [36] = 715000, [37] = 4096, [38] = 4 << 20, [39] = 2048,
        [75] = CAPABILITY / 10, [76] = CAPABILITY % 10, [81] = 65536, [97] = 49152, [102] = VIRTUAL_MEMORY,
    };
    return *value = values[attribute], OK;
}

// Each context is the name of a Unix socket, which is free again when its process has gone.
API(cuDevicePrimaryCtxRetain, void** context, int device) {
    int holder = socket(AF_UNIX, SOCK_STREAM, 0);
    for (int slot = 0; slot < CONTEXTS; slot++) {
        struct sockaddr_un name = {AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "launchbay-stand-in-%d-%d", getppid(), slot);
        if (!bind(holder, (void*)&name, sizeof name)) return *context = succeed, OK;
    }
    return WHEN_FULL;
}

API(cuMemGetAllocationGranularity, size_t* size) { return *size = 2 << 20, VIRTUAL_MEMORY ? OK : NOT_SUPPORTED; }
API(cuMemCreate, void) { return VIRTUAL_MEMORY ? OK : NOT_SUPPORTED; }
API(cuMemSetAccess, void) { return VIRTUAL_MEMORY ? OK : NOT_SUPPORTED; }
API(cuMemAlloc, void** address, size_t size) { return posix_memalign(address, 512, size) ? OUT_OF_MEMORY : OK; }
API(cuMemAddressReserve, void** address, size_t size) { return own_cuMemAlloc(address, size); }

static void* refused_pin;
API(cuMemHostRegister, void* host, size_t size) { return size > MOST_PINNED ? (refused_pin = host, OUT_OF_MEMORY) : OK; }
API(cuMemHostUnregister, void* host) { return host == refused_pin ? NOT_REGISTERED : OK; }
API(cuMemHostGetDevicePointer, void** address, void* host) { return *address = host, OK; }
API(cuMemcpyHtoDAsync, void* to, void* from, size_t size) { return memmove(to, from, size), OK; }
API(cuMemcpyDtoHAsync, void* to, void* from, size_t size) { return memmove(to, from, size), OK; }
API(cuMemcpyDtoDAsync, void* to, void* from, size_t size) { return memmove(to, from, size), OK; }
API(cuMemsetD8Async, void* to, unsigned char byte, size_t size) { return memset(to, byte, size), OK; }

static int faulted, crash, scribble;
API(cuModuleGetFunction, void** function, void* module, const char* name) {
    return *function = strstr(name, "crash") ? &crash : strstr(name, "scribble") ? &scribble : &faulted, OK;
}
// "scribble" copies its first array's first byte to its second array, and then overwrites that byte.
API(cuLaunchKernel, void* function, int gx, int gy, int gz, int bx, int by, int bz, int shared, void* stream, char*** args) {
    faulted |= function == &crash;
    if (function == &scribble) **args[1] = **args[0], **args[0] = 99;
    return OK;
}
API(cuCtxSynchronize, void) { return faulted ? ILLEGAL_ADDRESS : OK; }

int cuGetProcAddress_v2(const char* name, void** function, int version) {
    if (version > (VERSION > 12000 ? VERSION : 12000)) return *function = NULL, NOT_FOUND;
    char own[256];
    snprintf(own, sizeof own, "own_%s", name);
    void* found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), own);
    return *function = found ? found : succeed, OK;
}
