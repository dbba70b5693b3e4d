// Wrong: does not compile.
__global__ void rms_norm(const float* x, float* y, int columns) {
    y[threadIdx.x] = x[threadIdx.x] * rsqrtf(colums);
}
