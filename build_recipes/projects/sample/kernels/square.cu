#include "launch.cuh"

namespace sample {
__global__ void square(const float* in, float* out, int size) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < size) out[at] = in[at] * in[at];
}
}  // namespace sample

extern "C" int square(const float* in, float* out, int size) {
  return launch(sample::square, size, in, size, out, size);
}

extern "C" const char* describe(int error) { return cudaGetErrorString(cudaError_t(error)); }
