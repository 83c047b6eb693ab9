# The LLVM back end is a module of its own, loaded on first use, so that CUDA work never needs it.
