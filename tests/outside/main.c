// Runs the exported kernel on aligned and unaligned tensors, and prints what it added to the exact product.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "matmul.h"

enum { M = 300, N = 256, K = 128 };

#ifdef ON_CUDA
#include <cuda_runtime_api.h>

#define DEVICE TILEWRIGHT_CUDA
static cudaStream_t stream;

static void* allocate(size_t bytes) {
  void* data = NULL;
  if (cudaMallocManaged(&data, bytes, cudaMemAttachGlobal) != cudaSuccess) exit(2);
  return data;
}

static TilewrightStatus multiply(TilewrightTensor* a, TilewrightTensor* b, float scale, TilewrightTensor* c) {
  if (stream == NULL && cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess) exit(2);
  const TilewrightStatus status = matmul_launch(a, b, scale, c, stream);
  if (cudaStreamSynchronize(stream) != cudaSuccess) exit(2);
  return status;
}
#else
#define DEVICE TILEWRIGHT_CPU
#define allocate malloc
#define multiply matmul_launch
#endif

static float a_at(int m, int k) { return (float)((m * 7 + k * 3) % 11 - 5); }
static float b_at(int k, int n) { return (float)((k * 5 + n) % 13 - 6); }

static uint16_t to_bfloat16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static int run(int shift) {
  uint16_t* a = (uint16_t*)allocate(sizeof *a * (M * K + 1)) + shift;
  uint16_t* b = (uint16_t*)allocate(sizeof *b * (K * N + 1)) + shift;
  float* c = (float*)allocate(sizeof *c * (M * N + 1)) + shift;
  for (int i = 0; i < M * K; ++i) a[i] = to_bfloat16(a_at(i / K, i % K));
  for (int i = 0; i < K * N; ++i) b[i] = to_bfloat16(b_at(i / N, i % N));

  const int64_t a_shape[] = {M, K}, b_shape[] = {K, N}, c_shape[] = {M, N};
  TilewrightTensor ta = tilewright_tensor(a, DEVICE, TILEWRIGHT_BFLOAT16, 2, a_shape);
  TilewrightTensor tb = tilewright_tensor(b, DEVICE, TILEWRIGHT_BFLOAT16, 2, b_shape);
  TilewrightTensor tc = tilewright_tensor(c, DEVICE, TILEWRIGHT_FLOAT32, 2, c_shape);
  if (multiply(&ta, &tb, 0.5F, &tc) != TILEWRIGHT_OK) {
    fprintf(stderr, "%s\n", matmul_error());
    return 1;
  }

  float offset = 0;
  for (int i = 0; i < M * N; ++i) {
    float sum = 0;
    for (int k = 0; k < K; ++k) sum += a_at(i / N, k) * b_at(k, i % N);
    if (i == 0) offset = c[i] - sum / 2;
    if (c[i] != sum / 2 + offset) {
      fprintf(stderr, "element %d is %g, not %g\n", i, c[i], sum / 2 + offset);
      return 1;
    }
  }
  printf("offset %g\n", offset);

  if (shift == 0) return 0;
  const TilewrightStatus status = multiply(&ta, &ta, 0.5F, &tc);
  printf("status %d: %s\n", status, matmul_error());
  return 0;
}

int main(void) { return run(0) || run(1); }
