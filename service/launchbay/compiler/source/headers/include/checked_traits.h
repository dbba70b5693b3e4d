// libcu++'s traits, refused for the types of which nvcc and its standard library would say something else.
#pragma once

// A pair or a tuple is not trivially copyable there. Whatever holds one has no trivial default constructor.
template <class _T, class...> struct __launchbay_may_hold_pair {
    typedef typename ::cuda::std::remove_all_extents<typename ::cuda::std::remove_reference<_T>::type>::type type;
    static const bool value = __is_class(type) && !__is_trivially_constructible(typename ::cuda::std::remove_cv<type>::type);
};
#define __LAUNCHBAY_PAIR_TRAIT(name) \
    template <class... _T> struct name : ::cuda::std::name<_T...> { \
        static_assert(!::cuda::std::name<_T...>::value || !__launchbay_may_hold_pair<_T...>::value, "__launchbay_refused_pair"); \
    };
#define __LAUNCHBAY_PAIR_TRAIT_v(name) template <class... _T> constexpr bool name##_v = name<_T...>::value;

// An enum that states no type is unsigned there, unless it has a negative value. Only the others can be made from {0}.
template <class _T, class = void> struct __launchbay_states_type { static const bool value = !__is_enum(_T); };
template <class _T> struct __launchbay_states_type<_T, decltype(void(_T{0}))> { static const bool value = true; };
#define __LAUNCHBAY_ENUM_TRAIT(name) \
    template <class _T> struct name : ::cuda::std::name<_T> { \
        static_assert(__cplusplus < 201703L ? !__is_convertible_to(_T, long) : __launchbay_states_type<_T>::value, "__launchbay_refused_enum"); \
    };
#define __LAUNCHBAY_ENUM_TRAIT_t(name) template <class _T> using name##_t = typename name<_T>::type;
