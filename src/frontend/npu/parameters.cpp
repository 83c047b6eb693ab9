#include "frontend/npu/parameters.h"

#include <algorithm>

#include "ir/walk.h"
#include "support/error.h"

namespace tw::frontend {

Function with_workspaces(Function function, const std::vector<size_t>& positions) {
  for (const size_t position : positions) {
    const Buffer& tensor = std::get<Buffer>(function.parameters.at(position));
    if (tensor->strides != make_buffer(tensor->name, tensor->dtype, Scope::Global, tensor->shape)->strides) {
      refuse(tensor->span, "the workspace '{}' must be row-major", tensor->name);
    }
    function.scratch.push_back(tensor);
  }
  std::erase_if(function.parameters, [&](const Parameter& parameter) {
    const auto* tensor = std::get_if<Buffer>(&parameter);
    return tensor != nullptr && std::ranges::count(function.scratch, *tensor) > 0;
  });
  return function;
}

Function with_open_sizes(Function function, const std::vector<std::pair<size_t, size_t>>& dimensions) {
  for (const auto& dimension : dimensions) {
    const size_t axis = dimension.second;
    Parameter& parameter = function.parameters.at(dimension.first);
    const Buffer declared = std::get<Buffer>(parameter);
    std::vector<Expr> shape = declared->shape;
    shape.at(axis) = function.symbols.emplace_back(make_var(declared->name + "_size", shape[axis]->dtype));
    const Buffer open =
        make_buffer(declared->name, declared->dtype, Scope::Global, shape, declared->span, declared->strides);
    parameter = open;
    for (Kernel& kernel : function.kernels) {
      visit_buffers(kernel.body, [&](const Buffer& buffer) {
        if (buffer->owner != declared) return;
        refuse(declared->span, "'{}' is viewed under another shape or type, so a call must give it its declared shape",
               declared->name);
      });
      // Regions are clipped to their buffer, but a place carries its own mask.
      kernel.body = rewrite_exprs(redirect(kernel.body, declared, open), [&](const Expr& part) {
        if (part->op != Op::Place || part->buffer != open) return part;
        return place(open, indices_of(part), both(mask_of(part), lt(part->args[axis], shape[axis])));
      });
    }
  }
  return function;
}

}  // namespace tw::frontend
