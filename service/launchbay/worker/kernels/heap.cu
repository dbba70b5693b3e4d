// A module of its own, since one that calls malloc makes the driver set up a heap.

// Takes all that the heap will give, zeroes it and gives it back. One block runs this.
KERNEL(clear_heap)(u64* obtained) {
    __shared__ char* block;
    char* list = nullptr;
    u64 total = 0;
    for (u64 size = 8 << 20; size >= 16;) {
        if (!threadIdx.x) block = (char*)malloc(size);
        __syncthreads();
        char* taken = block;
        for (u64 i = threadIdx.x; taken && i < size / 16; i += blockDim.x) ((uint4*)taken)[i] = {};
        __syncthreads();
        if (!taken) {
            size /= 2;
        } else if (!threadIdx.x) {
            *(char**)taken = list;
            list = taken;
            total += size;
        }
    }
    if (threadIdx.x) return;
    while (char* taken = list) {
        list = *(char**)taken;
        free(taken);
    }
    *obtained = total;
}
