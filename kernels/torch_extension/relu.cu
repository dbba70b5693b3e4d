// A PyTorch extension as it is written for load_inline. The service needs no PyTorch to run it.
#include <torch/extension.h>

__global__ void leaky_relu(const float* x, float* y, float slope, int64_t n) {
    int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i < n) y[i] = x[i] > 0 ? x[i] : slope * x[i];
}

torch::Tensor forward(torch::Tensor x, double slope) {
    TORCH_CHECK(x.is_contiguous(), "x must be contiguous");
    auto y = torch::empty_like(x);
    leaky_relu<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), slope, x.numel());
    return y;
}
