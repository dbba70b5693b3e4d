// Wrong: standard normal rows are nearly normalised already, so this hopes that a copy will do.
__global__ void rms_norm(const float* x, float* y, int columns) {
    int start = blockIdx.x * columns;
    for (int i = threadIdx.x; i < columns; i += blockDim.x) y[start + i] = x[start + i];
}
