#pragma once

// Every operator.

#include "cuda_op/detail/cuBlas/axpy.hpp"
#include "cuda_op/detail/cuBlas/copy.hpp"
#include "cuda_op/detail/cuBlas/dot.hpp"
#include "cuda_op/detail/cuBlas/gemm.hpp"
#include "cuda_op/detail/cuBlas/gemv.hpp"
#include "cuda_op/detail/cuBlas/scal.hpp"
#include "cuda_op/detail/cuDNN/averagepool.hpp"
#include "cuda_op/detail/cuDNN/batchmatmul.hpp"
#include "cuda_op/detail/cuDNN/convolution.hpp"
#include "cuda_op/detail/cuDNN/flatten.hpp"
#include "cuda_op/detail/cuDNN/globalaveragepool.hpp"
#include "cuda_op/detail/cuDNN/globalmaxpool.hpp"
#include "cuda_op/detail/cuDNN/layernorm.hpp"
#include "cuda_op/detail/cuDNN/matmul.hpp"
#include "cuda_op/detail/cuDNN/maxpool.hpp"
#include "cuda_op/detail/cuDNN/relu.hpp"
#include "cuda_op/detail/cuDNN/softmax.hpp"
#include "cuda_op/detail/cuDNN/view.hpp"
