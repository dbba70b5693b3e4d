// The service's own kernels. Every device runs this same code, so a seed gives the same values on all of them.
// It is built with -fmad=false and uses only correctly rounded arithmetic.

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

// ---- Generated arrays

// The finaliser of SplitMix64.
INLINE u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}
INLINE u64 draw(u64 key, u64 i) { return mix(key + (i + 1) * 0x9e3779b97f4a7c15ull); }
INLINE double fraction(u64 bits) { return (double)(bits >> 11) * power_of_two(-53); }

INLINE double logarithm(double x) {
    int exponent = (int)(to_bits(x * 1.4142135623730951) >> 52) - 1023;
    double m = x * power_of_two(-exponent), t = (m - 1) / (m + 1), sum = 0;
#pragma unroll
    for (int k = 19; k > 0; k -= 2) sum = sum * (t * t) + 1.0 / k;
    return exponent * 0.6931471805599453 + 2 * t * sum;
}

INLINE double sine(double x) {
    double sum = 1;
#pragma unroll
    for (int k = 18; k > 0; k -= 2) sum = 1 - sum * (x * x) * (1.0 / (k * (k + 1)));
    return x * sum;
}

KERNEL(integer_range)(void* array, u64 count, Format f, u64 start, u64 step) {
    EACH(i, count) store(array, i, f.size, start + i * step);
}

KERNEL(float_range)(void* array, u64 count, Format f, double start, double step) {
    EACH(i, count) store(array, i, f.size, encode(start + (double)i * step, f));
}

KERNEL(fill)(void* array, u64 count, Format f, u64 even, u64 odd) {
    EACH(i, count) store(array, i, f.size, i & 1 ? odd : even);
}

// A width of 0 stands for 2**64.
KERNEL(integer_uniform)(void* array, u64 count, Format f, u64 seed, u64 low, u64 width) {
    u64 key = mix(seed);
    EACH(i, count) {
        u64 bits = draw(key, i);
        store(array, i, f.size, low + (width ? __umul64hi(bits, width) : bits));
    }
}

KERNEL(float_uniform)(void* array, u64 count, Format f, u64 seed, double low, double width, double least, double most) {
    u64 key = mix(seed);
    EACH(i, count) store(array, i, f.size, encode(fmin(fmax(low + width * fraction(draw(key, i)), least), most), f));
}

// Box-Muller.
KERNEL(float_normal)(void* array, u64 count, Format f, u64 seed, double mean, double std, double least, double most) {
    u64 key = mix(seed);
    EACH(i, count) {
        double radius = sqrt(fabs(2 * logarithm(1 - fraction(draw(key, 2 * i)))));
        double z = radius * sine(3.141592653589793 * (fraction(draw(key, 2 * i + 1)) - 0.5));
        store(array, i, f.size, encode(fmin(fmax(mean + std * z, least), most), f));
    }
}

// A Feistel network permutes the numbers below 4**half_bits, and is applied again until one is below `count`.
KERNEL(permutation)(void* array, u64 count, Format f, u64 seed, u64 half_bits) {
    u64 key = mix(seed), mask = (1ull << half_bits) - 1;
    EACH(i, count) {
        u64 x = i;
        do {
            u64 left = x >> half_bits, right = x & mask;
#pragma unroll
            for (int round = 0; round < 8; round++) {
                u64 next = (left + draw(key, right * 8 + round)) & mask;
                left = right;
                right = next;
            }
            x = left << half_bits | right;
        } while (x >= count);
        store(array, i, f.size, x);
    }
}

KERNEL(convert)(void* array, u64 count, Format f, const void* original, Format from) {
    EACH(i, count) store(array, i, f.size, encode(decode(load(original, i, from.size), from), f));
}

// ---- Comparison. `lanes` is 2 for complex arrays, and else 1.

INLINE double modulus(double x, double y) {
    double large = fmax(fabs(x), fabs(y)), small = fmin(fabs(x), fabs(y));
    if (!is_finite(x) || !is_finite(y)) return infinite();
    return large ? large * sqrt(1 + (small / large) * (small / large)) : 0;
}

INLINE double element(const void* array, u64 i, Format f) { return decode(load(array, i, f.size), f); }

// One finite non-zero magnitude from each of `strata` equal parts of the array, or 0 where a part has none.
KERNEL(sample)(const void* array, u64 count, Format f, u64 lanes, double* magnitudes, u64 strata) {
    EACH(s, strata) {
        u64 first = s * count / strata, length = (s + 1) * count / strata - first;
        u64 at = __umul64hi(draw(0, s), length);
        double found = 0;
        for (u64 tried = 0; tried < length && !found; tried++) {
            u64 i = first + at;
            double value = lanes == 1 ? element(array, i, f) : modulus(element(array, 2 * i, f), element(array, 2 * i + 1, f));
            if (is_finite(value)) found = fabs(value);
            if (++at == length) at = 0;
        }
        magnitudes[s] = found;
    }
}

struct Totals {
    u64 mismatches, max_abs_error, max_rel_error;  // the errors are the bits of non-negative doubles
    u64 zero_would_fail;
};

// NaN equals only NaN, and an infinity only itself. Any other difference with one of them is infinite.
INLINE double distance(double got, double expected) {
    if (is_finite(got) && is_finite(expected)) return fabs(got - expected);
    return got == expected || (got != got && expected != expected) ? 0 : infinite();
}

INLINE double integer_distance(u64 got, Format g, u64 expected, Format e) {
    i64 x = sign_extend(got, g), y = sign_extend(expected, e);
    if ((g.kind == SIGNED && x < 0) != (e.kind == SIGNED && y < 0)) return fabs(decode(got, g) - decode(expected, e));
    return (double)((u64)x > (u64)y ? (u64)x - (u64)y : (u64)y - (u64)x);
}

INLINE void raise_to(u64* total, double value) {
    for (int lane = 16; lane; lane /= 2) value = fmax(value, __shfl_xor_sync(~0u, value, lane));
    if (threadIdx.x % 32 == 0 && to_bits(value) > *total) atomicMax(total, to_bits(value));
}

// Sets a bit of `wrong` for each element that fails.
KERNEL(compare)(const void* got, u64 count, Format g, u64 lanes, const void* expected, Format e, double rtol, double atol,
               unsigned* wrong, Totals* totals) {
    double max_abs = 0, max_rel = 0;
    u64 mismatches = 0;
    bool zero_would_fail = false;
    EACH(i, (count + 31) / 32 * 32) {
        bool fails = false;
        if (i < count) {
            u64 x = load(got, i * lanes, g.size), y = load(expected, i * lanes, e.size);
            double size = fabs(decode(y, e));
            double error = g.kind != FLOAT && e.kind != FLOAT ? integer_distance(x, g, y, e) : distance(decode(x, g), decode(y, e));
            if (lanes == 2) {
                double imaginary = element(expected, 2 * i + 1, e);
                error = modulus(error, distance(element(got, 2 * i + 1, g), imaginary));
                size = modulus(size, imaginary);
            }
            double allowed = is_finite(size) ? atol + rtol * size : 0;
            fails = error > allowed || !is_finite(error);
            zero_would_fail |= !(size <= allowed);
            max_abs = fmax(max_abs, error);
            if (size != 0 && error > max_rel * size) max_rel = error / size;
            if (!is_finite(error)) max_rel = error;
        }
        unsigned failed = __ballot_sync(~0u, fails);
        if (threadIdx.x % 32 == 0) wrong[i / 32] = failed;
        mismatches += __popc(failed);
    }
    if (threadIdx.x % 32 == 0 && mismatches) atomicAdd(&totals->mismatches, mismatches);
    if (__any_sync(~0u, zero_would_fail) && threadIdx.x % 32 == 0) totals->zero_would_fail = 1;
    raise_to(&totals->max_abs_error, max_abs);
    raise_to(&totals->max_rel_error, max_rel);
}

// ---- Timing

// Holds the stream until the host has queued a sample behind it, or has been blocked for too long.
KERNEL(gate)(const volatile unsigned* open, u64 most_cycles) {
    for (i64 start = clock64(); !*open && clock64() - start < most_cycles;) {}
    // The GPU is still taking in the host's last commands, which would delay the first event by up to 0.5 us.
    for (i64 start = clock64(); clock64() - start < 30000;) {}
}

// Reading, unlike writing, leaves no dirty lines for the timed kernel to write back.
KERNEL(evict)(uint4* memory, u64 count, u64 never) {
    unsigned seen = 0;
    EACH(i, count) {
        uint4 value = __ldcg(memory + i);
        seen ^= value.x ^ value.y ^ value.z ^ value.w;
    }
    if (seen == never) memory->x = seen;
}

KERNEL(nothing)() {}
