// C++ computes in double when a mathematical function is given an integer or mixed types. NVRTC alone would
// choose float for some such calls, and refuse others.
#pragma once
template <bool> struct __launchbay_if {};
template <> struct __launchbay_if<true> { typedef int type; };
template <class _T> struct __launchbay_rank { static const int value = __is_class(_T) || __is_union(_T) ? -99 : 0; };
template <class _T> struct __launchbay_rank<_T*> { static const int value = -99; };
template <> struct __launchbay_rank<float> { static const int value = 1; };
template <> struct __launchbay_rank<double> { static const int value = 4; };
#define __LAUNCHBAY_RANK(T) __launchbay_rank<T>::value
#define __LAUNCHBAY_IF(...) typename __launchbay_if<(__VA_ARGS__)>::type = 0

#define __LAUNCHBAY_PROMOTE_1(name) \
    template <class _A, __LAUNCHBAY_IF(__LAUNCHBAY_RANK(_A) == 0)> \
    __device__ inline auto name(_A __a) -> decltype(name(0.0)) { return name(double(__a)); }
#define __LAUNCHBAY_PROMOTE_2(name) \
    template <class _A, class _B, __LAUNCHBAY_IF(__LAUNCHBAY_RANK(_A) + __LAUNCHBAY_RANK(_B) >= 0)> \
    __device__ inline double name(_A __a, _B __b) { return name(double(__a), double(__b)); }
#define __LAUNCHBAY_PROMOTE_3(name) \
    template <class _A, class _B, class _C, \
              __LAUNCHBAY_IF(__LAUNCHBAY_RANK(_A) + __LAUNCHBAY_RANK(_B) + __LAUNCHBAY_RANK(_C) >= 0)> \
    __device__ inline double name(_A __a, _B __b, _C __c) { return name(double(__a), double(__b), double(__c)); }
#define __LAUNCHBAY_PROMOTE_FIRST(name) \
    template <class _A, __LAUNCHBAY_IF(__LAUNCHBAY_RANK(_A) == 0)> \
    __device__ inline double name(_A __a, int __b) { return name(double(__a), __b); }

// NVRTC has overloads of these that C++ does not, so a macro renames a program's calls to reach the ones here.
// Where the name has other uses too, there is no macro, and a call that would reach NVRTC's own is made ambiguous.
#define __LAUNCHBAY_AMBIGUOUS(...) inline namespace __launchbay_ambiguous { __VA_ARGS__ }
#define __LAUNCHBAY_AMBIGUOUS_POW(name) __LAUNCHBAY_AMBIGUOUS(__device__ void pow(float, int), pow(double, int);)
#define __LAUNCHBAY_AMBIGUOUS_PREDICATE(name) __LAUNCHBAY_AMBIGUOUS(__device__ void name(float), name(double);)
#define __LAUNCHBAY_EXACT(name) \
    using ::__launchbay_##name; \
    template <class... _A> __device__ inline auto name(_A... __a) -> decltype(::__launchbay_##name(__a...)) { \
        return ::__launchbay_##name(__a...); \
    }
#define __LAUNCHBAY_POW(name) \
    __device__ inline float __launchbay_pow(float __a, float __b) { return pow(__a, __b); } \
    __device__ inline double __launchbay_pow(double __a, double __b) { return pow(__a, __b); } \
    __LAUNCHBAY_PROMOTE_2(__launchbay_pow) \
    __LAUNCHBAY_PROMOTE_2(pow) \
    template <class _A, class _B, __LAUNCHBAY_IF(__LAUNCHBAY_RANK(_A) + __LAUNCHBAY_RANK(_B) < 0), class... _Weaker> \
    __device__ inline auto __launchbay_pow(const _A& __a, const _B& __b, _Weaker...) -> decltype(pow(__a, __b)) { \
        return pow(__a, __b); \
    }
#define __LAUNCHBAY_PREDICATE(name) \
    __device__ inline bool __launchbay_##name(float __a) { return name(__a); } \
    __device__ inline bool __launchbay_##name(double __a) { return name(__a); } \
    __LAUNCHBAY_PROMOTE_1(__launchbay_##name) \
    template <class _A, __LAUNCHBAY_IF(__LAUNCHBAY_RANK(_A) < 0), class... _Weaker> \
    __device__ inline auto __launchbay_##name(const _A& __a, _Weaker...) -> decltype(bool(name(__a))) { \
        return name(__a); \
    }
