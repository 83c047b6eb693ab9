#pragma once

#include "ir/function.h"

namespace tw::frontend {

/// An identifier for the function's next kernel.
std::string kernel_name(const Function& function);

}  // namespace tw::frontend
