// With --use_fast_math, sinf becomes the hardware's approximation. Double precision is untouched.
__global__ void sine(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = sinf(x[i]);
}

__global__ void exact(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = sin(double(x[i]));
}
