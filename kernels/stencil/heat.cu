// Heat spreads over a plate whose edges wrap around. "repeat" runs 20 steps in one request.
__global__ void diffuse(const float* before, float* after, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const float* row = before + y * width;
    float left = row[x > 0 ? x - 1 : width - 1];
    float right = row[x < width - 1 ? x + 1 : 0];
    float up = before[(y > 0 ? y - 1 : height - 1) * width + x];
    float down = before[(y < height - 1 ? y + 1 : 0) * width + x];
    after[y * width + x] = row[x] + 0.2f * (left + right + up + down - 4 * row[x]);
}

// The reference: each cell becomes the mean of itself and its four neighbours.
__global__ void mean_of_five(const float* before, float* after, int width, int height) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= width * height) return;
    double sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            if (dx == 0 || dy == 0)
                sum += before[(cell / width + dy + height) % height * width + (cell + dx + width) % width];
    after[cell] = sum / 5;
}
