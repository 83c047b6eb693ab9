// Keeps a core's multiply-add units full, with no memory traffic. cpu_gemm.py builds it for the machine that it runs
// on.

#include <cstdint>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector __attribute__((vector_size(kVectorBytes))) = float;

/// Independent chains: at least the units' number times their latency, and few enough to stay in registers.
#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

}  // namespace

/// Returns the floating-point operations done. `result` keeps the work from being optimised away.
extern "C" int64_t run_multiply_adds(int64_t steps, float factor, float* result) {
  Vector chains[kChains];
  for (int i = 0; i < kChains; ++i) chains[i] = Vector{} + static_cast<float>(i);
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain = chain * factor + 1.0F;
  }
  for (const Vector& chain : chains) {
    for (int lane = 0; lane < kVectorBytes / 4; ++lane) *result += chain[lane];
  }
  return steps * kChains * (kVectorBytes / 4) * 2;
}
