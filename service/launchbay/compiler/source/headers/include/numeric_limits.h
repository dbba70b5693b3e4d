// Provides: numeric_limits
// For other types than these a use is an error, where C++ would answer zero.
#pragma once
namespace std {
template <class _T> struct numeric_limits { static constexpr bool is_integer = false; };
template <class _T> struct numeric_limits<const _T> : numeric_limits<_T> {};
template <class _T> struct numeric_limits<volatile _T> : numeric_limits<_T> {};
template <class _T> struct numeric_limits<const volatile _T> : numeric_limits<_T> {};

template <class _T, int _Bits = sizeof(_T) * 8> struct __integer_limits {
    static constexpr bool is_specialized = true, is_integer = true, is_exact = true, is_signed = _T(-1) < _T(1);
    static constexpr bool has_infinity = false, has_quiet_NaN = false, is_iec559 = false;
    static constexpr int radix = 2, digits = _Bits - is_signed, digits10 = digits * 643 / 2136;
    __device__ static constexpr _T max() { return _T(~0ULL >> (64 - digits)); }
    __device__ static constexpr _T min() { return is_signed ? _T(-1 - (long long)max()) : _T(0); }
    __device__ static constexpr _T lowest() { return min(); }
    __device__ static constexpr _T epsilon() { return 0; }
    __device__ static constexpr _T infinity() { return 0; }
    __device__ static constexpr _T quiet_NaN() { return 0; }
    __device__ static constexpr _T denorm_min() { return 0; }
};
template <> struct numeric_limits<bool> : __integer_limits<bool, 1> {};
template <> struct numeric_limits<char> : __integer_limits<char> {};
template <> struct numeric_limits<signed char> : __integer_limits<signed char> {};
template <> struct numeric_limits<unsigned char> : __integer_limits<unsigned char> {};
template <> struct numeric_limits<wchar_t> : __integer_limits<wchar_t> {};
template <> struct numeric_limits<char16_t> : __integer_limits<char16_t> {};
template <> struct numeric_limits<char32_t> : __integer_limits<char32_t> {};
template <> struct numeric_limits<__int128>;
template <> struct numeric_limits<unsigned __int128>;
#if __cplusplus > 201703L
template <> struct numeric_limits<char8_t> : __integer_limits<char8_t> {};
#endif
template <> struct numeric_limits<short> : __integer_limits<short> {};
template <> struct numeric_limits<unsigned short> : __integer_limits<unsigned short> {};
template <> struct numeric_limits<int> : __integer_limits<int> {};
template <> struct numeric_limits<unsigned int> : __integer_limits<unsigned int> {};
template <> struct numeric_limits<long> : __integer_limits<long> {};
template <> struct numeric_limits<unsigned long> : __integer_limits<unsigned long> {};
template <> struct numeric_limits<long long> : __integer_limits<long long> {};
template <> struct numeric_limits<unsigned long long> : __integer_limits<unsigned long long> {};

template <class _T> struct __float_limits {
    static constexpr bool is_specialized = true, is_integer = false, is_exact = false, is_signed = true;
    static constexpr bool has_infinity = true, has_quiet_NaN = true, is_iec559 = true;
    static constexpr int radix = 2;
    __device__ static constexpr _T infinity() { return __builtin_bit_cast(float, 0x7f800000); }
    __device__ static constexpr _T round_error() { return 0.5; }
};
template <> struct numeric_limits<float> : __float_limits<float> {
    static constexpr int digits = 24, digits10 = 6, max_digits10 = 9, min_exponent = -125, max_exponent = 128;
    __device__ static constexpr float max() { return 3.40282346638528859812e+38F; }
    __device__ static constexpr float min() { return 1.17549435082228750797e-38F; }
    __device__ static constexpr float lowest() { return -max(); }
    __device__ static constexpr float epsilon() { return 1.1920928955078125e-7F; }
    __device__ static constexpr float denorm_min() { return 1.40129846432481707092e-45F; }
    __device__ static constexpr float quiet_NaN() { return __builtin_bit_cast(float, 0x7fc00000); }
};
template <> struct numeric_limits<double> : __float_limits<double> {
    static constexpr int digits = 53, digits10 = 15, max_digits10 = 17, min_exponent = -1021, max_exponent = 1024;
    __device__ static constexpr double max() { return 1.79769313486231570815e+308; }
    __device__ static constexpr double min() { return 2.22507385850720138309e-308; }
    __device__ static constexpr double lowest() { return -max(); }
    __device__ static constexpr double epsilon() { return 2.22044604925031308085e-16; }
    __device__ static constexpr double denorm_min() { return 4.94065645841246544177e-324; }
    __device__ static constexpr double quiet_NaN() { return __builtin_bit_cast(double, 0x7ff8000000000000); }
};
}
