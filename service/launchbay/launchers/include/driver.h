// The one function of the driver that launchers call, directly or by its address. cuda.h has the types.
CUresult __launchbay_encode_tiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                                  const cuuint64_t*, const cuuint32_t*, const cuuint32_t*, int, int, int, int);
#undef cuTensorMapEncodeTiled
inline CUresult cuTensorMapEncodeTiled(CUtensorMap* __map, CUtensorMapDataType __type, cuuint32_t __rank, void* __base,
        const cuuint64_t* __sizes, const cuuint64_t* __strides, const cuuint32_t* __box, const cuuint32_t* __steps,
        CUtensorMapInterleave __interleave, CUtensorMapSwizzle __swizzle, CUtensorMapL2promotion __promotion,
        CUtensorMapFloatOOBfill __fill) {
    return __launchbay_encode_tiled(__map, __type, __rank, __base, __sizes, __strides, __box, __steps, __interleave,
                                    __swizzle, __promotion, __fill);
}
typedef decltype(&cuTensorMapEncodeTiled) PFN_cuTensorMapEncodeTiled, PFN_cuTensorMapEncodeTiled_v12000;
inline CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
inline CUresult cuGetErrorString(CUresult, const char** __text) { return *__text = "no error", CUDA_SUCCESS; }
inline CUresult cuGetErrorName(CUresult, const char** __text) { return *__text = "CUDA_SUCCESS", CUDA_SUCCESS; }

enum { cudaEnableDefault };
enum cudaDriverEntryPointQueryResult { cudaDriverEntryPointSuccess, cudaDriverEntryPointSymbolNotFound };
namespace __launchbay { void check_driver_function(const char*); }
inline cudaError_t cudaGetDriverEntryPoint(const char* __name, void** __function, unsigned long long,
                                           cudaDriverEntryPointQueryResult* __status = nullptr) {
    __launchbay::check_driver_function(__name);
    *__function = (void*)&cuTensorMapEncodeTiled;
    if (__status) *__status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}
inline cudaError_t cudaGetDriverEntryPointByVersion(const char* __name, void** __function, unsigned,
        unsigned long long __flags, cudaDriverEntryPointQueryResult* __status = nullptr) {
    return cudaGetDriverEntryPoint(__name, __function, __flags, __status);
}
