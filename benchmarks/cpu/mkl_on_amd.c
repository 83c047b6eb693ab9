// MKL keeps its AVX-512 kernels for Intel's processors. With this library preloaded, it goes by features alone:
//
//   cc -shared -o build/mkl_on_amd.so benchmarks/cpu/mkl_on_amd.c
//   LD_PRELOAD=build/mkl_on_amd.so python -m benchmarks.cpu --rows '*float32'

int mkl_serv_intel_cpu_true(void) { return 1; }
int mkl_serv_intel_cpu(void) { return 1; }
