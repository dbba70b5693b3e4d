// Wrong: takes the row's length for a multiple of the block's, and so writes past the end of y.
__global__ void rms_norm(const float* x, float* y, int columns) {
    int start = blockIdx.x * columns;
    for (int i = 0; i < columns; i += blockDim.x) y[start + i + threadIdx.x] = x[start];
}
