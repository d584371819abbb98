#include "launch.cuh"

namespace sample {
// Gives each value's four E2M1 bits as a number from 0 to 15.
__global__ void to_fp4(const float* in, float* out, int size) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= size) return;
  unsigned bits;
  asm("{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %1, %1; cvt.u32.u8 %0, pair; }"
      : "=r"(bits)
      : "f"(in[at]));
  out[at] = bits & 15;
}
}  // namespace sample

extern "C" int to_fp4(const float* in, float* out, int size) {
  return launch(sample::to_fp4, size, in, size, out, size);
}
