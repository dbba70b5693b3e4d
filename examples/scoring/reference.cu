// Scales each row of x to a root mean square of 1. Each row has a block of 128 threads.
__global__ void rms_norm(const float* x, float* y, int columns) {
    const float* row = x + blockIdx.x * columns;
    double squares = 0;
    for (int i = 0; i < columns; i++) squares += double(row[i]) * row[i];
    double scale = 1 / sqrt(squares / columns);
    for (int i = threadIdx.x; i < columns; i += blockDim.x) y[blockIdx.x * columns + i] = row[i] * scale;
}
