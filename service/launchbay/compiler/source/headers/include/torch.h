// The few types of PyTorch that its extensions' kernels use, with the same layout and rounding.
#pragma once

#define __LAUNCHBAY_OPERATOR(T, op) \
    __device__ inline T operator op(const T& __a, const T& __b) { return float(__a) op float(__b); } \
    __device__ inline T& operator op##=(T& __a, const T& __b) { return __a = __a op __b; } \
    __device__ inline float& operator op##=(float& __a, const T& __b) { return __a op##= float(__b); } \
    __device__ inline float operator op(T __a, float __b) { return float(__a) op __b; } \
    __device__ inline float operator op(float __a, T __b) { return __a op float(__b); } \
    __device__ inline double operator op(T __a, double __b) { return double(__a) op __b; } \
    __device__ inline double operator op(double __a, T __b) { return __a op double(__b); } \
    __device__ inline T operator op(T __a, int __b) { return __a op T(__b); } \
    __device__ inline T operator op(int __a, T __b) { return T(__a) op __b; } \
    __device__ inline T operator op(T __a, long __b) { return __a op T(__b); } \
    __device__ inline T operator op(long __a, T __b) { return T(__a) op __b; }

#define __LAUNCHBAY_NARROW_FLOAT(T, Native, conversion) \
    struct alignas(2) T { \
        unsigned short x; \
        T() = default; \
        __device__ T(float __value) : T(Native(__value)) {} \
        __device__ T(const Native& __value) : x(Native##_raw(__value).x) {} \
        __device__ operator float() const { return operator Native(); } \
        __device__ conversion operator Native() const { return Native##_raw{x}; } \
    }; \
    __device__ inline T operator-(const T& __a) { return -float(__a); } \
    __LAUNCHBAY_OPERATOR(T, +) __LAUNCHBAY_OPERATOR(T, -) __LAUNCHBAY_OPERATOR(T, *) __LAUNCHBAY_OPERATOR(T, /)

namespace c10 {
__LAUNCHBAY_NARROW_FLOAT(Half, __half, inline)
__LAUNCHBAY_NARROW_FLOAT(BFloat16, __nv_bfloat16, explicit)

template <class _T> struct __wider { typedef _T type; };
template <> struct __wider<Half> { typedef float type; };
template <> struct __wider<BFloat16> { typedef float type; };
template <> struct __wider<__half> { typedef float type; };

template <class _T> struct __sum { typedef long type; };
template <> struct __sum<bool> { typedef bool type; };
template <> struct __sum<float> { typedef float type; };
template <> struct __sum<double> { typedef double type; };
template <> struct __sum<__half> { typedef float type; };
template <> struct __sum<Half> { typedef float type; };
template <> struct __sum<BFloat16> { typedef float type; };
template <class _T, bool _OnDevice> struct __device_sum;
template <class _T> struct __device_sum<_T, true> : __sum<_T> { static_assert(sizeof(_T) <= 8, "not a real number"); };

__device__ inline float __atomic_add(float* __to, float __value) { return atomicAdd(__to, __value); }
__device__ inline int __atomic_add(int* __to, int __value) { return atomicAdd(__to, __value); }
__device__ inline long __atomic_add(long* __to, long __value) { return atomicAdd((unsigned long long*)__to, __value); }
#if __CUDA_ARCH__ >= 700
__device__ inline double __atomic_add(double* __to, double __value) { return atomicAdd(__to, __value); }
__device__ inline Half __atomic_add(Half* __to, Half __value) { return atomicAdd((__half*)__to, __value); }
#endif

#define __LAUNCHBAY_SHUFFLE(name, intrinsic) \
    template <class _T> __device__ _T name(_T __value, int __lane, int __width = 32, unsigned __mask = ~0u) { \
        return intrinsic(__mask, typename __wider<_T>::type(__value), __lane, __width); \
    }
__LAUNCHBAY_SHUFFLE(__shuffle, __shfl_sync)
__LAUNCHBAY_SHUFFLE(__shuffle_down, __shfl_down_sync)
__LAUNCHBAY_SHUFFLE(__shuffle_xor, __shfl_xor_sync)
}

namespace at {
using namespace c10;
template <class _T> using opmath_type = typename __wider<_T>::type;
template <class _T, bool _OnDevice> using acc_type = typename __device_sum<_T, _OnDevice>::type;
template <class _T> __device__ _T ceil_div(_T __a, _T __b) { return (__a + __b - 1) / __b; }

template <class _T> struct DefaultPtrTraits { typedef _T* PtrType; };
template <class _T> struct RestrictPtrTraits { typedef _T* __restrict__ PtrType; };

template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = long>
struct TensorAccessor {
    typename _Traits<_T>::PtrType data_;
    const _Index *sizes_, *strides_;
    __device__ _T* data() const { return data_; }
    __device__ _Index size(_Index __axis) const { return sizes_[__axis]; }
    __device__ _Index stride(_Index __axis) const { return strides_[__axis]; }
    __device__ decltype(auto) operator[](_Index __index) const {
        if constexpr (_N == 1) {
            return data_[strides_[0] * __index];
        } else {
            return TensorAccessor<_T, _N - 1, _Traits, _Index>{data_ + strides_[0] * __index, sizes_ + 1, strides_ + 1};
        }
    }
};

template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = long>
struct GenericPackedTensorAccessor {
    typename _Traits<_T>::PtrType data_;
    _Index sizes_[_N], strides_[_N];
    __device__ _T* data() const { return data_; }
    __device__ _Index size(_Index __axis) const { return sizes_[__axis]; }
    __device__ _Index stride(_Index __axis) const { return strides_[__axis]; }
    __device__ decltype(auto) operator[](_Index __index) const {
        return TensorAccessor<_T, _N, _Traits, _Index>{data_, sizes_, strides_}[__index];
    }
};
template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<_T, _N, _Traits, int>;
template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<_T, _N, _Traits, long>;
template <class _T, size_t _N, template <class> class _Traits = DefaultPtrTraits, class _Index = long>
using PackedTensorAccessor = GenericPackedTensorAccessor<_T, _N, _Traits, _Index>;

namespace cuda::detail {
template <class _T, class _Index> struct TensorInfo {
    _T* data;
    _Index sizes[25], strides[25];
    int dims;
};
template <class _T, class _Index, int _Dims> struct IndexToOffset {
    __device__ static _Index get(_Index __index, const TensorInfo<_T, _Index>& __info) {
        _Index __offset = 0;
        for (int __axis = (_Dims < 0 ? __info.dims : _Dims) - 1; __axis > 0; __index /= __info.sizes[__axis--]) {
            __offset += __index % __info.sizes[__axis] * __info.strides[__axis];
        }
        return __offset + __index * __info.strides[0];
    }
};
}
}

namespace torch {
using namespace at;
}
