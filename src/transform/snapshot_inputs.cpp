#include "transform/snapshot_inputs.h"

#include <fmt/core.h>

#include "analysis/effects.h"
#include "ir/walk.h"

namespace tw {
namespace {

/// The elements from a tensor's first to its last, with any gaps.
Expr spanned_elements(const Buffer& tensor) {
  const Expr one = integer(1, DType::I64);
  Expr count = one;
  Expr is_filled = one;
  for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
    const Expr extent = cast(DType::I64, tensor->shape[axis]);
    count = count + (extent - one) * cast(DType::I64, tensor->strides[axis]);
    is_filled = minimum(is_filled, extent);
  }
  return count * is_filled;
}

Kernel copy_kernel(std::string name, const Buffer& from, const Buffer& to) {
  constexpr int64_t kPiece = 4096;
  const Var block = make_var("block");
  const auto piece = [&](const Buffer& buffer) {
    return Region{buffer, {cast(DType::I64, block) * kPiece}, {kPiece}, {Expr{}}};
  };
  return {.name = std::move(name),
          .span = from->span,
          .grid = {cast(DType::I32, ceil_div(to->shape[0], kPiece))},
          .block_vars = {block},
          .thread = make_var("thread"),
          .body = {make_stmt(Copy{piece(from), piece(to), constant({from->dtype, 0})}, from->span)}};
}

/// Lays `tensor` and its views over `storage`.
Block moved_to(Block body, const Buffer& tensor, const Buffer& storage) {
  BufferSet used;
  visit_buffers(body, [&](const Buffer& buffer) {
    if (root(buffer) == tensor) used.insert(buffer);
  });
  for (const Buffer& buffer : used) {
    BufferNode view = *make_buffer(buffer->name + "_copy", buffer->dtype, Scope::Global, buffer->shape, buffer->span,
                                   buffer->strides);
    view.owner = storage;
    body = redirect(body, buffer, std::make_shared<const BufferNode>(std::move(view)));
  }
  return body;
}

}  // namespace

Function snapshot_inputs(Function function) {
  Effects effects;
  for (const Kernel& kernel : function.kernels) effects.add(effects_of(kernel.body));
  std::vector<Kernel> copies;
  for (const Parameter& parameter : function.parameters) {
    const auto* tensor = std::get_if<Buffer>(&parameter);
    if (tensor == nullptr || !effects.reads.contains(*tensor) || effects.writes.contains(*tensor)) continue;
    const std::string& name = (*tensor)->name;
    const Expr count = spanned_elements(*tensor);
    if (is_int(count, 0)) continue;
    const Buffer storage = make_buffer(name + "_snapshot", (*tensor)->dtype, Scope::Global, {count}, (*tensor)->span);
    function.scratch.push_back(storage);
    for (Kernel& kernel : function.kernels) kernel.body = moved_to(kernel.body, *tensor, storage);
    copies.push_back(copy_kernel(fmt::format("{}_snapshot_{}", function.kernels[0].name, copies.size()),
                                 make_view(*tensor, name, storage->dtype, {count}), storage));
  }
  function.kernels.insert(function.kernels.begin(), copies.begin(), copies.end());
  return function;
}

}  // namespace tw
