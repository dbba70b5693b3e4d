// What a timed run needs before it starts. Only GPUs run these.

// Holds the stream until the host has queued a sample behind it, or has been blocked for too long.
KERNEL(gate)(const volatile unsigned* open, u64 most_cycles) {
    for (i64 start = clock64(); !*open && clock64() - start < most_cycles;) {}
    // The GPU is still taking in the host's last commands, which would delay the first event by up to 0.5 us.
    for (i64 start = clock64(); clock64() - start < 30000;) {}
}

KERNEL(nothing)() {}

KERNEL(write_all)(uint4* memory, u64 count) {
    EACH(i, count) memory[i] = {};
}

// Reading, unlike writing, leaves no dirty lines for the timed kernel to write back.
KERNEL(read_all)(uint4* memory, u64 count, u64 never) {
    unsigned seen = 0;
    EACH(i, count) {
        uint4 value = __ldcg(memory + i);
        seen ^= value.x ^ value.y ^ value.z ^ value.w;
    }
    if (seen == never) memory->x = seen;
}

// For guard bands, where one launch costs less than several copies.
KERNEL(copy)(Spans spans) {
    Span span = spans.at[blockIdx.y];
    EACH(i, span.size) ((char*)span.address)[i] = ((const volatile char*)span.source)[i];
}

KERNEL(clear_global)(Spans spans) {
    Span span = spans.at[blockIdx.y];
    EACH(i, span.size / 16) ((uint4*)span.address)[i] = {};
}

// So that no block ends, and makes room for another, before each multiprocessor has been given its own.
INLINE void stay_resident(i64 start) {
    while (clock64() - start < 4000) {}
    __syncthreads();
}

// One block takes all of a multiprocessor's shared memory, and with 1024 threads its registers.
extern "C" __global__ void __launch_bounds__(1024, 1) __launchbay_tool_clear_shared(u64 bytes) {
    extern __shared__ uint4 words[];
    i64 start = clock64();
    unsigned base = __cvta_generic_to_shared(words), first = base & ~0xffffu;  // with what the driver reserves
    for (unsigned at = first + 16 * threadIdx.x; at < base + bytes; at += 16 * blockDim.x)
        asm volatile("st.shared.v4.u32 [%0], {0, 0, 0, 0};" ::"r"(at) : "memory");
    __syncthreads();
    uint4 held[14];
#pragma unroll
    for (uint4& each : held)
        asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(each.x), "=r"(each.y), "=r"(each.z), "=r"(each.w) : "r"(base));
#pragma unroll
    for (uint4& each : held)
        asm volatile("st.volatile.shared.v4.u32 [%4], {%0, %1, %2, %3};"
                     :: "r"(each.x), "r"(each.y), "r"(each.z), "r"(each.w), "r"(base));
    stay_resident(start);
}

// Every thread's stack starts at the same address, so this covers the local memory of any kernel that uses less.
KERNEL(clear_local)(u64 bytes) {
    i64 start = clock64();
    u64 frame;
    asm volatile("alloca.u64 %0, %1, 8;" : "=l"(frame) : "l"(bytes));
    for (u64 at = 0; at < bytes; at += 8) asm volatile("st.local.u64 [%0], 0;" ::"l"(frame + at) : "memory");
    stay_resident(start);
}
