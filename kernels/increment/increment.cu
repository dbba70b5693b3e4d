// Changes an array in place, and prints from the device.
__global__ void increment(int* values, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    if (i == 0) printf("values[0] was %d\n", values[0]);
    values[i] += 1;
}
