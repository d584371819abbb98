#pragma once

// Copies `in` to the GPU, runs the kernel with a thread for each output value, and
// copies the result to `out`. Returns the first CUDA error, or 0.
inline int launch(void (*kernel)(const float*, float*, int), int size,
                  const float* in, int in_count, float* out, int out_count) {
  float* memory = nullptr;
  cudaError_t error = cudaMalloc(&memory, (in_count + out_count) * sizeof(float));
  if (!error) error = cudaMemcpy(memory, in, in_count * sizeof(float), cudaMemcpyDefault);
  if (!error) {
    kernel<<<(out_count + 255) / 256, 256>>>(memory, memory + in_count, size);
    error = cudaGetLastError();
  }
  if (!error)
    error = cudaMemcpy(out, memory + in_count, out_count * sizeof(float), cudaMemcpyDefault);
  cudaFree(memory);
  return error;
}
