// Provides: min max clamp swap
#pragma once
namespace std {
template <class _T> __device__ constexpr const _T& min(const _T& __a, const _T& __b) { return __b < __a ? __b : __a; }
template <class _T> __device__ constexpr const _T& max(const _T& __a, const _T& __b) { return __a < __b ? __b : __a; }
#if __cplusplus >= 201402L
template <class _T> __device__ constexpr _T min(initializer_list<_T> __list) {
    _T __best = *__list.begin();
    for (const _T& __item : __list) __best = std::min(__best, __item);
    return __best;
}
template <class _T> __device__ constexpr _T max(initializer_list<_T> __list) {
    _T __best = *__list.begin();
    for (const _T& __item : __list) __best = std::max(__best, __item);
    return __best;
}
#endif
template <class _T> __device__ constexpr const _T& clamp(const _T& __value, const _T& __low, const _T& __high) {
    return std::min(std::max(__value, __low), __high);
}
template <class _T> __device__ inline void swap(_T& __a, _T& __b) {
    _T __first = static_cast<_T&&>(__a);
    __a = static_cast<_T&&>(__b);
    __b = static_cast<_T&&>(__first);
}
}
