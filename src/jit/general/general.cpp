#include "jit/general/general.h"

#include <stdexcept>

namespace tw::jit {

void run_general(const Problem& /*problem*/) { throw std::runtime_error("the library holds no general kernel"); }

}  // namespace tw::jit
