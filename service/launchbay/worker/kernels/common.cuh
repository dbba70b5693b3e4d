// What the service's own kernels share. They are built with -fmad=false and use only correctly rounded arithmetic.

typedef unsigned long long u64;
typedef long long i64;

enum Kind { UNSIGNED, SIGNED, FLOAT };
struct Format {
    int kind, size, exponent_bits, mantissa_bits;
};

#define EACH(i, count) \
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (u64)gridDim.x * blockDim.x)
#define KERNEL(name) extern "C" __global__ void __launchbay_tool_##name
#define INLINE __device__ __forceinline__

INLINE double from_bits(u64 bits) { return __longlong_as_double((i64)bits); }
INLINE u64 to_bits(double value) { return (u64)__double_as_longlong(value); }
INLINE double power_of_two(int exponent) { return from_bits((u64)(exponent + 1023) << 52); }
INLINE double infinite() { return from_bits(0x7ffull << 52); }
INLINE bool is_finite(double value) { return fabs(value) < infinite(); }

// ---- Elements of any dtype

INLINE u64 load(const void* array, u64 i, int size) {
    if (size == 4) return ((const unsigned*)array)[i];
    if (size == 8) return ((const u64*)array)[i];
    if (size == 2) return ((const unsigned short*)array)[i];
    return ((const unsigned char*)array)[i];
}

INLINE void store(void* array, u64 i, int size, u64 bits) {
    if (size == 4) ((unsigned*)array)[i] = (unsigned)bits;
    else if (size == 8) ((u64*)array)[i] = bits;
    else if (size == 2) ((unsigned short*)array)[i] = (unsigned short)bits;
    else ((unsigned char*)array)[i] = (unsigned char)bits;
}

INLINE i64 sign_extend(u64 bits, Format f) {
    int spare = 64 - 8 * f.size;
    return f.kind == SIGNED ? (i64)(bits << spare) >> spare : (i64)bits;
}

// The first code past the finite ones. float8_e4m3fn has no infinity: that code is its NaN.
INLINE unsigned overflow_code(Format f) {
    return f.exponent_bits == 4 ? 0x7f : ((1u << f.exponent_bits) - 1) << f.mantissa_bits;
}

INLINE double decode(u64 bits, Format f) {
    if (f.kind == UNSIGNED) return (double)bits;
    if (f.kind == SIGNED) return (double)sign_extend(bits, f);
    if (f.size == 4) return __uint_as_float((unsigned)bits);
    if (f.size == 8) return from_bits(bits);
    unsigned sign = 1u << (8 * f.size - 1), code = (unsigned)bits & (sign - 1), one = 1u << f.mantissa_bits;
    int exponent = code >> f.mantissa_bits, bias = (1 << (f.exponent_bits - 1)) - 1;
    double value = ((code & (one - 1)) + (exponent ? one : 0)) * power_of_two(max(exponent, 1) - bias - f.mantissa_bits);
    if (code >= overflow_code(f)) value = code & (one - 1) ? from_bits(0xfffull << 51) : infinite();
    return bits & sign ? -value : value;
}

INLINE u64 encode(double value, Format f) {
    if (f.size == 4) return __float_as_uint((float)value);
    if (f.size == 8) return to_bits(value);
    unsigned sign = 1u << (8 * f.size - 1);
    if (value != value) return sign - 1;
    int bias = (1 << (f.exponent_bits - 1)) - 1;
    double magnitude = fmin(fabs(value), power_of_two(bias + 2));
    int exponent = max((int)(to_bits(magnitude) >> 52) - 1023, 1 - bias);
    unsigned steps = __double2uint_rn(magnitude * power_of_two(f.mantissa_bits - exponent));
    unsigned code = min(((exponent + bias - 1) << f.mantissa_bits) + steps, overflow_code(f));
    return to_bits(value) >> 63 ? code | sign : code;
}

// ---- Random bits

// The finaliser of SplitMix64.
INLINE u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}
INLINE u64 draw(u64 key, u64 i) { return mix(key + (i + 1) * 0x9e3779b97f4a7c15ull); }

// ---- Ranges of memory. A kernel that takes these has a row of blocks for each.

struct Span {
    u64 address, size, source;
};
struct Spans {
    Span at[16];
};
