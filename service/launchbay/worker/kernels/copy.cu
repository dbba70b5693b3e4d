// A launcher's copies that are more than a memcpy: strided, converting or broadcasting.

struct Axes {
    u64 sizes[8], target_strides[8], source_strides[8];  // the innermost first
};

INLINE u64 converted(u64 bits, Format from, Format to, bool to_bool) {
    if (to_bool) return decode(bits, from) != 0;
    if (to.kind != FLOAT) return from.kind == FLOAT ? (i64)decode(bits, from) : sign_extend(bits, from);
    double value = decode(bits, from);
    return encode(to.size < 4 ? (float)value : value, to);  // as PyTorch does, by way of float
}

KERNEL(strided_copy)(void* target, const void* source, u64 count, u64 rank, Axes axes, Format to, Format from,
                     u64 converts, u64 to_bool) {
    EACH(i, count) {
        u64 rest = i, written = 0, read = 0;
#pragma unroll
        for (int axis = 0; axis < 8; axis++) {
            if (axis == rank) break;
            u64 outer = axis + 1 == rank ? 0 : rest / axes.sizes[axis], index = rest - outer * axes.sizes[axis];
            written += index * axes.target_strides[axis];
            read += index * axes.source_strides[axis];
            rest = outer;
        }
        u64 bits = load(source, read, from.size);
        store(target, written, to.size, converts ? converted(bits, from, to, to_bool) : bits);
    }
}
