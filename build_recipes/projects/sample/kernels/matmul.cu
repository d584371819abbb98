#include "launch.cuh"

namespace sample {
// `in` holds two square matrices, one after the other.
__global__ void matmul(const float* in, float* out, int size) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= size * size) return;
  const float* row = in + at / size * size;
  const float* column = in + size * size + at % size;
  float sum = 0;
  for (int k = 0; k < size; ++k) sum += row[k] * column[k * size];
  out[at] = sum;
}
}  // namespace sample

extern "C" int matmul(const float* in, float* out, int size) {
  return launch(sample::matmul, size, in, 2 * size * size, out, size * size);
}
