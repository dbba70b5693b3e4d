// Right: a tree reduction in shared memory.
__global__ void rms_norm(const float* x, float* y, int columns) {
    __shared__ float squares[128];
    int start = blockIdx.x * columns;
    float own = 0;
    for (int i = threadIdx.x; i < columns; i += 128) own += x[start + i] * x[start + i];
    squares[threadIdx.x] = own;
    __syncthreads();
    for (int half = 64; half > 0; half /= 2) {
        if (threadIdx.x < half) squares[threadIdx.x] += squares[threadIdx.x + half];
        __syncthreads();
    }
    float scale = rsqrtf(squares[0] / columns);
    for (int i = threadIdx.x; i < columns; i += 128) y[start + i] = x[start + i] * scale;
}
