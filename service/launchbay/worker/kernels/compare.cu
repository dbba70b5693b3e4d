// Compares arrays. `lanes` is 2 for complex arrays, and else 1. tolerance.py decides the limits, and reads the totals.

INLINE double modulus(double x, double y) {
    double large = fmax(fabs(x), fabs(y)), small = fmin(fabs(x), fabs(y));
    if (!is_finite(x) || !is_finite(y)) return infinite();
    return large ? large * sqrt(1 + (small / large) * (small / large)) : 0;
}

INLINE double element(const void* array, u64 i, Format f) { return decode(load(array, i, f.size), f); }

INLINE double magnitude(const void* array, u64 i, Format f, u64 lanes) {
    return lanes == 1 ? fabs(element(array, i, f)) : modulus(element(array, 2 * i, f), element(array, 2 * i + 1, f));
}

// One finite non-zero magnitude from each of `strata` equal parts of the array, or 0 where a part has none.
// One that differs from those on both sides is preferred, which finds the few results in a large mask.
KERNEL(sample)(const void* array, u64 count, Format f, u64 lanes, double* magnitudes, u64 strata) {
    EACH(s, strata) {
        u64 first = s * count / strata, length = (s + 1) * count / strata - first;
        u64 at = __umul64hi(draw(0, s), length);
        double found = 0, left = 0, middle = 0;
        for (u64 tried = 0; tried < length + 2; tried++) {
            double right = magnitude(array, first + at, f, lanes);
            if (middle && is_finite(middle)) {
                found = middle;
                if (tried > 1 && middle != left && middle != right) break;
            }
            left = middle;
            middle = right;
            if (++at == length) at = 0;
        }
        magnitudes[s] = found;
    }
}

struct Operand {
    const void* array;
    Format format;
    u64 unwritten;  // the bits of an element that an empty array started with, or 0 for any other array
};

struct Limits {
    double rtol, atol, spacings, change_atol, unit, per_response;
    u64 rounds;  // the expected value, rounded to the tested dtype, passes
};

enum Count { MISMATCHES, TIES, INEXACT, CHANGED, COUNTS };
enum Sum { EXPECTED, HELD, WANTED_CHANGE, MADE_CHANGE, ERROR, SUMS };  // of squares, in `unit`s
enum Maximum { ABSOLUTE, RELATIVE, LARGEST, ALLOWANCE, MAXIMA };
enum Flag { WRITTEN = 1, FINITE = 2, POSITIVE = 4, NEGATIVE = 8, ZERO_FAILS = 16, BEYOND_CHANGE = 32 };

struct Totals {
    u64 counts[COUNTS];
    double sums[SUMS], maxima[MAXIMA];
    u64 flags;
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

// From one value of a float format to the next, at this magnitude.
INLINE double spacing(double size, Format f) {
    int exponent = max((int)(to_bits(size) >> 52) - 1023, 2 - (1 << (f.exponent_bits - 1)));
    return power_of_two(exponent) * power_of_two(-f.mantissa_bits);
}

INLINE double square(double x) { return x * x; }

// Of one element, or of one part of a complex one: the magnitudes of its error, its expected value and its change.
struct Sizes {
    double error, expected, change;
    bool rounded;
};

INLINE Sizes measure(const Operand& got, const Operand& expected, const void* before, u64 i, const Limits& limits,
                     Totals& totals) {
    Format g = got.format, e = expected.format;
    u64 x = load(got.array, i, g.size), y = load(expected.array, i, e.size);
    double value = decode(x, g), wanted = decode(y, e), nearest = wanted;
    double error = g.kind != FLOAT && e.kind != FLOAT ? integer_distance(x, g, y, e) : distance(value, wanted);
    bool left_out = got.unwritten && x == got.unwritten, unwanted = expected.unwritten && y == expected.unwritten;
    if (!unwanted) totals.flags |= WRITTEN | (is_finite(wanted) ? FINITE : 0);
    if (left_out && unwanted) return {0, 0, 0, true};
    if (unwanted && e.kind == FLOAT) return {infinite(), 0, 0, false};
    if (left_out && g.kind == FLOAT) error = infinite();
    if (!is_finite(wanted)) return {error, infinite(), 0, false};

    if (limits.rounds && (g.size != e.size || g.exponent_bits != e.exponent_bits)) {
        nearest = decode(encode(wanted, g), g);
        if (!is_finite(nearest)) {  // too large for the tested dtype, which overflows, or as float8 does saturates
            double saturated = copysign(decode(overflow_code(g) - 1, g), wanted);
            bool right = !distance(value, nearest) || (g.size == 1 && value == saturated);
            totals.flags |= ZERO_FAILS;
            return {right ? 0 : error, 0, 0, right};
        }
    }
    double held = before ? element(before, i, g) : 0, change = nearest - held;
    if (!is_finite(held)) held = 0, change = nearest;
    totals.flags |= (wanted > 0 ? POSITIVE : 0) | (wanted < 0 ? NEGATIVE : 0);
    totals.sums[EXPECTED] += square(wanted * limits.unit);
    if (change) {
        totals.counts[CHANGED]++;
        totals.sums[HELD] += square(held * limits.unit);
        totals.sums[WANTED_CHANGE] += square(change * limits.unit);
    }
    if (is_finite(value)) {
        totals.sums[MADE_CHANGE] += square((value - held) * limits.unit);
        totals.sums[ERROR] += square((value - nearest) * limits.unit);
    }
    return {error, fabs(wanted), fabs(change), limits.rounds && value == nearest};
}

INLINE bool fails(Sizes sizes, double allowance, Format g, const Limits& limits, Totals& totals) {
    double error = sizes.error, size = sizes.expected;
    double allowed = is_finite(size) ? fmax(limits.atol + limits.rtol * size, allowance) : 0;
    if (allowance > 0) totals.maxima[ALLOWANCE] = fmax(totals.maxima[ALLOWANCE], allowance);
    if (!(size <= allowed)) totals.flags |= ZERO_FAILS;
    if (is_finite(size)) totals.maxima[LARGEST] = fmax(totals.maxima[LARGEST], size);
    if (!error) return false;
    totals.maxima[ABSOLUTE] = fmax(totals.maxima[ABSOLUTE], error);
    if (!is_finite(error)) totals.maxima[RELATIVE] = error;
    else if (size && error > totals.maxima[RELATIVE] * size) totals.maxima[RELATIVE] = error / size;
    if (sizes.rounded) return false;
    if (!is_finite(error)) return true;
    if (!limits.spacings || !is_finite(size)) return error > allowed;
    double step = spacing(size, g);
    if (error > allowed + limits.spacings * step) return true;
    totals.counts[TIES] += error > allowed + step / 2;
    totals.counts[INEXACT] += error > step + fmax(size / 100, limits.rtol / limits.unit);
    if (error <= limits.change_atol + limits.rtol * sizes.change + 2 * step) return false;
    totals.flags |= BEYOND_CHANGE;
    return true;
}

#define OVER_WARP(value, combined)                              \
    if (__any_sync(~0u, value != 0))                            \
        for (int lane = 16; lane; lane /= 2) {                  \
            auto other = __shfl_xor_sync(~0u, value, lane);     \
            value = combined;                                   \
        }
#define UNROLLED(k, count) _Pragma("unroll") for (int k = 0; k < count; k++)

INLINE void add_to(Totals* all, const Totals& some) {
    UNROLLED(k, COUNTS) if (some.counts[k]) atomicAdd(all->counts + k, some.counts[k]);
    UNROLLED(k, SUMS) if (some.sums[k]) atomicAdd(all->sums + k, some.sums[k]);
    UNROLLED(k, MAXIMA) if (some.maxima[k]) atomicMax((u64*)all->maxima + k, to_bits(some.maxima[k]));
    atomicOr(&all->flags, some.flags);
}

// Sets a bit of `wrong` for each element that fails. `before` is what the tested array started with, or null for zeros.
// `responses` is null, or what `add_responses` has added up.
KERNEL(compare)(u64 count, u64 lanes, Operand got, Operand expected, const void* before, const double* responses,
                Limits limits, unsigned* wrong, Totals* all) {
    __shared__ Totals block;
    Totals own = {};
    if (!threadIdx.x) block = own;
    __syncthreads();
    EACH(i, (count + 31) / 32 * 32) {
        bool failed = false;
        if (i < count) {
            Sizes sizes = {0, 0, 0, true};
#pragma unroll 1
            for (u64 lane = 0; lane < lanes; lane++) {
                Sizes part = measure(got, expected, before, i * lanes + lane, limits, own);
                if (lane) {
                    part = {modulus(sizes.error, part.error), modulus(sizes.expected, part.expected),
                            fmax(sizes.change, part.change), sizes.rounded && part.rounded};
                }
                sizes = part;
            }
            failed = fails(sizes, responses ? responses[i] * limits.per_response : 0, got.format, limits, own);
        }
        unsigned bits = __ballot_sync(~0u, failed);
        if (threadIdx.x % 32 == 0) wrong[i / 32] = bits;
        own.counts[MISMATCHES] += failed;
    }
    UNROLLED(k, COUNTS) OVER_WARP(own.counts[k], own.counts[k] + other)
    UNROLLED(k, SUMS) OVER_WARP(own.sums[k], own.sums[k] + other)
    UNROLLED(k, MAXIMA) OVER_WARP(own.maxima[k], fmax(own.maxima[k], other))
    OVER_WARP(own.flags, own.flags | other)
    if (threadIdx.x % 32 == 0) add_to(&block, own);
    __syncthreads();
    if (!threadIdx.x) add_to(all, block);
}

// For the terms a, b, a * b and a - b in turn, adds their sum and the sum of their squares to `sums`.
KERNEL(add_terms)(u64 count, const void* a, Format f, const void* b, Format g, double* sums) {
    double own[8] = {};
    EACH(i, count) {
        double x = element(a, i, f), y = element(b, i, g), terms[] = {x, y, x * y, x - y};
        UNROLLED(k, 4) own[2 * k] += terms[k], own[2 * k + 1] += square(terms[k]);
    }
    UNROLLED(k, 8) OVER_WARP(own[k], own[k] + other)
    UNROLLED(k, 8) if (threadIdx.x % 32 == 0) atomicAdd(sums + k, own[k]);
}

// Multiplies the values by `growth`, and moves `share` of them by up to `step` of themselves, all in steps of `grid`.
// With the opposite `step` each moves just as far the other way. With `by_value`, equal values stay equal.
// Small whole numbers may be indices, so they stay, and no small move crosses one.
KERNEL(nudge)(void* array, u64 count, Format f, Format grid, u64 seed, double growth, double step, double share,
              u64 by_value) {
    u64 key = mix(seed);
    EACH(i, count) {
        double x = element(array, i, f), size = fabs(x);
        u64 bits = draw(key, by_value ? to_bits(x) : i);
        if (!is_finite(x) || (bits >> 1 & 0xffffff) * power_of_two(-24) >= share) continue;
        double far = size * growth * (1 + fabs(step) * (bits >> 32) * power_of_two(-32));
        double by = decode(encode(far, grid), grid) - decode(encode(size, grid), grid);
        bool crosses = step && by < .5 && floor(size - by) != floor(size + by);
        if (!is_finite(by) || (size < 1 << 20 && (size == floor(size) || crosses))) continue;
        store(array, i, f.size, encode(x + copysign(by, step ? (bits & 1 ? step : -step) : x), f));
    }
}

// `up` and `down` are results on inputs that were nudged in opposite ways. Adds for each element how far they are
// from their middle, `bent` times how far that middle is from `base`, and `own` times the size of `base`, unless
// that comes to less than 0.
KERNEL(add_responses)(u64 count, u64 lanes, Format f, const void* base, const void* up, const void* down, double bent,
                      double own, double* responses) {
    EACH(i, count) {
        double straight = 0, bend = 0;
#pragma unroll 1
        for (u64 at = i * lanes; at < (i + 1) * lanes; at++) {
            double a = element(up, at, f) / 2, b = element(down, at, f) / 2;
            straight = modulus(straight, a - b);
            bend = modulus(bend, a + b - element(base, at, f));
        }
        double response = straight + bent * bend + own * magnitude(base, i, f, lanes);
        if (response > 0 && is_finite(response)) responses[i] += response;
    }
}

// Copies `width` bytes of each row, which is how a field leaves its records and returns to them.
KERNEL(copy_rows)(u64 bytes, u64 width, char* to, u64 to_stride, const char* from, u64 from_stride) {
    EACH(i, bytes) to[i / width * to_stride + i % width] = from[i / width * from_stride + i % width];
}

// Adds each span's digest to the word at its `source`. A kernel that lacks the key cannot make two contents agree.
KERNEL(digest)(Spans spans, u64 key) {
    Span span = spans.at[blockIdx.y];
    u64 sum = 0;
#pragma unroll 4
    EACH(i, span.size / 8) sum += mix(((const u64*)span.address)[i] + (i + 1) * key);
    OVER_WARP(sum, sum + other)
    if (threadIdx.x % 32 == 0 && sum) atomicAdd((u64*)span.source, sum);
}
