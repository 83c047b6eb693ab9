#pragma once

#include "targets/ascend/emit/expressions.h"
#include "targets/cxx/lines.h"

namespace tw::ascend {

/// `head(items)tail`, broken between items where it is too long.
void write_list(cxx::Lines& out, const std::string& head, const std::vector<std::string>& items, std::string_view tail);

/// What the kernels and the entry of one file share.
struct File {
  const Function& function;
  cxx::Helpers helpers{"__aicore__ inline", "tw_", false};
  cxx::Names names;
  /// The tensor parameters, then the scratch tensors, each with the name of its address.
  std::map<Buffer, std::string, ByCreation> addresses;
};

/// How a scalar parameter is passed. The host has no 16-bit floats.
std::string_view passed_type(DType dtype);

/// The parameters, then the scratch tensors, then the symbols.
std::vector<Parameter> kernel_parameters(const Function& function);

/// The count that a launch is given: of vector cores if the kernel uses no others, else of AI cores.
Expr launched_cores(const Kernel& kernel);

/// The definition of a kernel.
std::string write_kernel(File& file, const Kernel& kernel, const std::string& name);

}  // namespace tw::ascend
