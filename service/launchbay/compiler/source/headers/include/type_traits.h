// Provides: integral_constant bool_constant true_type false_type is_same is_same_v conditional conditional_t
// Provides: enable_if enable_if_t
// The commonest traits. libcu++ has the rest, and is slow to compile.
#pragma once
namespace std {
template <class _T, _T _Value> struct integral_constant {
    typedef _T value_type;
    typedef integral_constant type;
    static constexpr _T value = _Value;
    __device__ constexpr operator _T() const noexcept { return _Value; }
    __device__ constexpr _T operator()() const noexcept { return _Value; }
};
template <bool _Value> using bool_constant = integral_constant<bool, _Value>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;

template <class _A, class _B> struct is_same : false_type {};
template <class _A> struct is_same<_A, _A> : true_type {};
#if __cplusplus >= 201402L
template <class _A, class _B> constexpr bool is_same_v = is_same<_A, _B>::value;
#endif

template <bool _If, class _Then, class _Else> struct conditional { typedef _Then type; };
template <class _Then, class _Else> struct conditional<false, _Then, _Else> { typedef _Else type; };
template <bool _If, class _Then, class _Else> using conditional_t = typename conditional<_If, _Then, _Else>::type;

template <bool _If, class _T = void> struct enable_if {};
template <class _T> struct enable_if<true, _T> { typedef _T type; };
template <bool _If, class _T = void> using enable_if_t = typename enable_if<_If, _T>::type;
}
