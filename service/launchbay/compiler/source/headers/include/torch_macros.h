// One definition a line: a program that includes a header of PyTorch's gets the lines whose names it uses.
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#define C10_WARP_SIZE 32
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_ALWAYS_INLINE __forceinline__
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
#define CUDA_KERNEL_ASSERT(...) ((__VA_ARGS__) ? (void)0 : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, __func__, 1))
#define CUDA_KERNEL_LOOP(i, n) for (long __at = long(blockIdx.x) * blockDim.x + threadIdx.x; __at < (n); __at = (n)) for (int i = __at; __at < (n); i = __at += blockDim.x * gridDim.x)
#define gpuAtomicAdd ::c10::__atomic_add
#define gpuAtomicAddNoReturn ::c10::__atomic_add
#define WARP_SHFL ::c10::__shuffle
#define WARP_SHFL_DOWN ::c10::__shuffle_down
#define WARP_SHFL_XOR ::c10::__shuffle_xor
