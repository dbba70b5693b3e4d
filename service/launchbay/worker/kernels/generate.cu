// Arrays that the device makes. Every device runs this same code, so a seed gives the same values on all of them.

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
