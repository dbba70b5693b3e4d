// Under nvcc an alignment attribute never lowers a struct's or member's alignment, and under NVRTC it does.
// This spells the attribute as alignas, for which that is an error.
#define __launchbay_alignas(...) __launchbay_alignas_(__VA_ARGS__)
#define __launchbay_alignas_(...) __launchbay_as_##__VA_ARGS__
#define __launchbay_as_
#define __launchbay_as_alignas alignas
#define __launchbay_as___attribute__(list) __launchbay_item list
#define __launchbay_item(item) __launchbay_as_##item
#define __launchbay_as_aligned alignas
#define __launchbay_as___aligned__ alignas

// A member's alignas in a packed struct. nvcc does not pack a class that is no plain struct, such as __half.
template <class _T> struct __launchbay_packed {
    static const int value = !__is_class(_T) || (__is_aggregate(_T) && __is_pod(_T)) ? 0 : alignof(_T);
};
