// The CUDA runtime. All streams are one, in program order. A call that would fail ends the launcher, unless it
// only has a wrong device or frees a wrong pointer. A struct has only the members that the recorder can answer for.
enum cudaError {
    cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorInitializationError,
    cudaErrorInvalidConfiguration = 9, cudaErrorNoDevice = 100, cudaErrorInvalidDevice, cudaErrorNotReady = 600,
    cudaErrorLaunchFailure = 719, cudaErrorNotSupported = 801, cudaErrorUnknown = 999
};
typedef cudaError cudaError_t;
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;

#ifdef __LAUNCHBAY_MINIMAL
extern "C" void* cudaGetParameterBufferV2(void*, dim3, dim3, unsigned);
extern "C" int cudaLaunchDeviceV2(void*, cudaStream_t);
#endif

// ---- Errors, streams and events

const char* cudaGetErrorString(cudaError_t);
const char* cudaGetErrorName(cudaError_t);
#ifdef __LAUNCHBAY_MAY_FAIL
cudaError_t cudaGetLastError();
cudaError_t cudaPeekAtLastError();
#else  // the code that handles an error is then not compiled
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
#endif
namespace __launchbay { void require_success(cudaError_t); }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaThreadSynchronize() { return cudaSuccess; }

enum { cudaStreamDefault, cudaStreamNonBlocking };
enum { cudaEventDefault, cudaEventBlockingSync, cudaEventDisableTiming };
static const cudaStream_t cudaStreamLegacy = nullptr, cudaStreamPerThread = nullptr;
inline cudaError_t cudaStreamCreate(cudaStream_t* __stream) { return *__stream = (cudaStream_t)16, cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* __stream, unsigned) { return cudaStreamCreate(__stream); }
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* __to, unsigned, int) { return cudaStreamCreate(__to); }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0) { return cudaSuccess; }
inline cudaError_t cudaEventCreate(cudaEvent_t* __event, unsigned = 0) { return *__event = (cudaEvent_t)16, cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* __event, unsigned) { return cudaEventCreate(__event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t = 0) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t);

// ---- Memory

enum cudaMemcpyKind {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
enum { cudaHostAllocDefault, cudaHostAllocPortable, cudaHostAllocWriteCombined = 4, cudaMemAttachGlobal = 1 };
template <class _T> cudaError_t cudaMalloc(_T** __to, size_t __size);
template <class _T> cudaError_t cudaMallocManaged(_T** __to, size_t __size, unsigned = 1);
template <class _T> cudaError_t cudaMallocAsync(_T** __to, size_t __size, cudaStream_t) { return cudaMalloc(__to, __size); }
template <class _T> cudaError_t cudaMallocPitch(_T** __to, size_t* __pitch, size_t __width, size_t __height) {
    return cudaMalloc(__to, (*__pitch = (__width + 511) / 512 * 512) * __height);
}
cudaError_t cudaFree(void*);
inline cudaError_t cudaFreeAsync(void* __memory, cudaStream_t) { return cudaFree(__memory); }
namespace __launchbay { void* allocate_pinned(size_t); }
template <class _T> cudaError_t cudaMallocHost(_T** __to, size_t __size, unsigned = 0) {
    return *__to = (_T*)__launchbay::allocate_pinned(__size), cudaSuccess;
}
template <class _T> cudaError_t cudaHostAlloc(_T** __to, size_t __size, unsigned) { return cudaMallocHost(__to, __size); }
cudaError_t cudaFreeHost(void*);

cudaError_t cudaMemset(void*, int, size_t);
inline cudaError_t cudaMemsetAsync(void* __to, int __byte, size_t __size, cudaStream_t = 0) {
    return cudaMemset(__to, __byte, __size);
}
cudaError_t cudaMemcpy(void*, const void*, size_t, cudaMemcpyKind);
inline cudaError_t cudaMemcpyAsync(void* __to, const void* __from, size_t __size, cudaMemcpyKind __kind, cudaStream_t = 0) {
    return cudaMemcpy(__to, __from, __size, __kind);
}
cudaError_t cudaMemcpy2D(void*, size_t, const void*, size_t, size_t, size_t, cudaMemcpyKind);
inline cudaError_t cudaMemcpy2DAsync(void* __to, size_t __to_pitch, const void* __from, size_t __from_pitch,
                                     size_t __width, size_t __height, cudaMemcpyKind __kind, cudaStream_t = 0) {
    return cudaMemcpy2D(__to, __to_pitch, __from, __from_pitch, __width, __height, __kind);
}

namespace __launchbay { char* symbol_address(const volatile void*); }
template <class _T> cudaError_t cudaGetSymbolAddress(void** __to, const _T& __symbol) {
    return *__to = __launchbay::symbol_address(&__symbol), cudaSuccess;
}
template <class _T> cudaError_t cudaGetSymbolSize(size_t* __to, const _T&) { return *__to = sizeof(_T), cudaSuccess; }
template <class _T> cudaError_t cudaMemcpyToSymbol(const _T& __symbol, const void* __from, size_t __size,
                                                   size_t __offset = 0, cudaMemcpyKind __kind = cudaMemcpyHostToDevice) {
    return cudaMemcpy(__launchbay::symbol_address(&__symbol) + __offset, __from, __size, __kind);
}
template <class _T> cudaError_t cudaMemcpyFromSymbol(void* __to, const _T& __symbol, size_t __size,
                                                     size_t __offset = 0, cudaMemcpyKind __kind = cudaMemcpyDeviceToHost) {
    return cudaMemcpy(__to, __launchbay::symbol_address(&__symbol) + __offset, __size, __kind);
}
template <class _T> cudaError_t cudaMemcpyToSymbolAsync(const _T& __symbol, const void* __from, size_t __size,
        size_t __offset = 0, cudaMemcpyKind __kind = cudaMemcpyHostToDevice, cudaStream_t = 0) {
    return cudaMemcpyToSymbol(__symbol, __from, __size, __offset, __kind);
}
template <class _T> cudaError_t cudaMemcpyFromSymbolAsync(void* __to, const _T& __symbol, size_t __size,
        size_t __offset = 0, cudaMemcpyKind __kind = cudaMemcpyDeviceToHost, cudaStream_t = 0) {
    return cudaMemcpyFromSymbol(__to, __symbol, __size, __offset, __kind);
}

// ---- The device

enum cudaDeviceAttr {
    cudaDevAttrMaxThreadsPerBlock = 1, cudaDevAttrMaxBlockDimX, cudaDevAttrMaxBlockDimY, cudaDevAttrMaxBlockDimZ,
    cudaDevAttrMaxGridDimX, cudaDevAttrMaxGridDimY, cudaDevAttrMaxGridDimZ, cudaDevAttrMaxSharedMemoryPerBlock,
    cudaDevAttrTotalConstantMemory, cudaDevAttrWarpSize, cudaDevAttrMaxRegistersPerBlock = 12,
    cudaDevAttrMultiProcessorCount = 16, cudaDevAttrL2CacheSize = 38, cudaDevAttrMaxThreadsPerMultiProcessor,
    cudaDevAttrComputeCapabilityMajor = 75, cudaDevAttrComputeCapabilityMinor,
    cudaDevAttrMaxSharedMemoryPerMultiprocessor = 81, cudaDevAttrMaxRegistersPerMultiprocessor,
    cudaDevAttrCooperativeLaunch = 95, cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
    cudaDevAttrMaxBlocksPerMultiprocessor = 106, cudaDevAttrClusterLaunch = 120
};
struct cudaDeviceProp {
    char name[256];
    size_t totalGlobalMem, sharedMemPerBlock, totalConstMem, sharedMemPerMultiprocessor, sharedMemPerBlockOptin;
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], warpSize, regsPerBlock, multiProcessorCount, l2CacheSize;
    int maxThreadsPerMultiProcessor, major, minor, regsPerMultiprocessor, cooperativeLaunch;
    int maxBlocksPerMultiProcessor, clusterLaunch;
};
inline cudaError_t cudaGetDeviceCount(int* __count) { return *__count = 1, cudaSuccess; }
inline cudaError_t cudaGetDevice(int* __device) { return *__device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int);
cudaError_t cudaDeviceGetAttribute(int*, cudaDeviceAttr, int);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int);

// ---- Kernels

enum cudaFuncAttribute {
    cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout,
    cudaFuncAttributeNonPortableClusterSizeAllowed = 14
};
enum cudaFuncCache { cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual };
enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1, cudaSharedmemCarveoutMaxShared = 100 };
struct cudaFuncAttributes {
    size_t sharedSizeBytes, localSizeBytes;
    int maxThreadsPerBlock, numRegs, maxDynamicSharedSizeBytes;
};
template <class _F> cudaError_t cudaFuncSetAttribute(_F* __kernel, cudaFuncAttribute, int);
template <class _F> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, _F* __kernel);
template <class _F> cudaError_t cudaFuncSetCacheConfig(_F*, cudaFuncCache) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
template <class _F> cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int*, _F* __kernel, int, size_t);
template <class _F> cudaError_t cudaOccupancyMaxPotentialBlockSize(int*, int*, _F* __kernel, size_t = 0, int = 0);

enum cudaLaunchAttributeID {
    cudaLaunchAttributeIgnore, cudaLaunchAttributeCooperative = 2, cudaLaunchAttributeClusterDimension = 4,
    cudaLaunchAttributeProgrammaticStreamSerialization = 6, cudaLaunchAttributePriority = 8
};
union cudaLaunchAttributeValue {
    int cooperative, programmaticStreamSerializationAllowed, priority;
    struct { unsigned x, y, z; } clusterDim;
};
struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    cudaLaunchAttributeValue val;
};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute* attrs;
    unsigned numAttrs;
};
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void* __kernel, void** __arguments);
template <class... _P, class... _A>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* __config, void (*__kernel)(_P...), _A&&... __given) {
    return [&](_P... __converted) {
        void* __arguments[] = {(void*)&__converted..., nullptr};
        return cudaLaunchKernelExC(__config, (const void*)__kernel, __arguments);
    }(static_cast<_A&&>(__given)...);
}
template <class _F>
cudaError_t cudaLaunchKernel(_F* __kernel, dim3 __grid, dim3 __block, void** __arguments, size_t __bytes = 0, cudaStream_t = 0) {
    cudaLaunchConfig_t __config = {__grid, __block, __bytes};
    return cudaLaunchKernelExC(&__config, (const void*)__kernel, __arguments);
}
template <class _F> cudaError_t cudaLaunchCooperativeKernel(_F* __kernel, dim3 __grid, dim3 __block, void** __arguments,
                                                            size_t __bytes = 0, cudaStream_t = 0) {
    cudaLaunchAttribute __together = {cudaLaunchAttributeCooperative, {1}};
    cudaLaunchConfig_t __config = {__grid, __block, __bytes, 0, &__together, 1};
    return cudaLaunchKernelExC(&__config, (const void*)__kernel, __arguments);
}
