#pragma once

#include <string>

#include "ir/function.h"

namespace tw {

std::string to_string(const Expr& expr);
std::string to_string(const Block& block);
std::string to_string(const Kernel& kernel);
std::string to_string(const Function& function);

}  // namespace tw
