// Right: each warp sums the whole row with shuffles, so no barrier is needed.
__global__ void rms_norm(const float* in, float* out, int width) {
    int start = blockIdx.x * width;
    float squares = 0;
    for (int i = threadIdx.x % 32; i < width; i += 32) squares += in[start + i] * in[start + i];
    for (int lanes = 16; lanes > 0; lanes /= 2) squares += __shfl_xor_sync(~0u, squares, lanes);
    float scale = rsqrtf(squares / width);
    for (int i = threadIdx.x; i < width; i += blockDim.x) out[start + i] = in[start + i] * scale;
}
