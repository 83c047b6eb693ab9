#include "te/schedule/intrinsic.h"

#include <algorithm>
#include <set>

#include "driver/c_interface.h"
#include "frontend/limits.h"
#include "ir/printer.h"
#include "ir/walk.h"
#include "support/error.h"
#include "support/join.h"

namespace tw::te {
namespace {

std::string describe(DType dtype, const std::vector<Expr>& shape) {
  return fmt::format("{}[{}]", name_of(dtype), join(shape, ", ", [](const Expr& size) { return to_string(size); }));
}

void check_code(const IntrinsicNode& intrinsic, const Block& code, bool is_reset) {
  const Span& span = intrinsic.op->span;
  std::set<Buffer> inputs;
  std::set<Buffer> known;
  for (size_t i = 0; i < intrinsic.buffers.size(); ++i) {
    known.insert(intrinsic.buffers[i].data.buffer());
    if (i < intrinsic.op->inputs.size()) inputs.insert(intrinsic.buffers[i].data.buffer());
  }
  visit(code, [&](const Stmt& stmt) {
    if (const auto* allocate = as<Allocate>(stmt)) {
      if (as_int(allocate->buffer->shape[0]).value_or(INT64_MAX) > frontend::kMaxLocalElements) {
        refuse(span, "'{}' of the intrinsic '{}' needs a constant size of at most {} elements", allocate->buffer->name,
               intrinsic.name, frontend::kMaxLocalElements);
      }
      known.insert(allocate->buffer);
    } else if (const auto* store = as<Store>(stmt); store != nullptr && inputs.contains(store->place->buffer)) {
      refuse(span, "the intrinsic '{}' writes its input '{}'", intrinsic.name, store->place->buffer->name);
    }
  });
  visit_buffers(code, [&](const Buffer& buffer) {
    if (is_reset && inputs.contains(buffer)) {
      refuse(span, "the reset of the intrinsic '{}' runs before its inputs exist, but uses '{}'", intrinsic.name,
             buffer->name);
    }
    if (known.contains(buffer)) return;
    refuse(span, "the intrinsic '{}' uses '{}', which is none of the buffers that its function is given",
           intrinsic.name, buffer->name);
  });
}

}  // namespace

void check_fit(const DeclaredBuffer& buffer, const Tensor& tensor) {
  const auto may_agree = [&](const Expr& a, const Expr& b) {
    return !as_int(a) || !as_int(b) || as_int(a) == as_int(b) || (buffer.broadcasts && is_int(a, 1));
  };
  if (buffer.data.dtype() == tensor.dtype() && std::ranges::equal(buffer.shape, tensor.shape(), may_agree)) return;
  refuse(buffer.data.op->span, "the buffer '{}' is {}, so it cannot hold '{}', which is {}", buffer.name,
         describe(buffer.data.dtype(), buffer.shape), tensor.name(), describe(tensor.dtype(), tensor.shape()));
}

Intrinsic make_intrinsic(IntrinsicNode intrinsic) {
  const Operation& op = intrinsic.op;
  if (as<Compute>(op) == nullptr) refuse(op->span, "the intrinsic '{}' needs the op of a te.compute", intrinsic.name);
  std::vector<Tensor> tensors = op->inputs;
  for (const Tensor& output : outputs_of(op)) tensors.push_back(output);
  ensure(tensors.size() == intrinsic.buffers.size(), "an intrinsic needs a buffer for each tensor");
  std::set<Operation> seen;
  for (size_t i = 0; i < tensors.size(); ++i) {
    check_fit(intrinsic.buffers[i], tensors[i]);
    if (seen.insert(intrinsic.buffers[i].data.op).second) continue;
    refuse(op->span, "the intrinsic '{}' binds '{}' to two tensors", intrinsic.name, intrinsic.buffers[i].name);
  }
  if (!intrinsic.body && !(intrinsic.update && as<Compute>(op)->reduction)) {
    refuse(op->span, "the intrinsic '{}' needs a body or, for a reduction, an update", intrinsic.name);
  }
  for (const auto* code : {&intrinsic.body, &intrinsic.reset, &intrinsic.update}) {
    if (*code) check_code(intrinsic, **code, code == &intrinsic.reset);
  }
  return std::make_shared<const IntrinsicNode>(std::move(intrinsic));
}

Expr make_call(DType dtype, const std::string& name, std::vector<Expr> arguments) {
  if (name.empty() || name[0] <= '9' || driver::identifier_part(name) != name) {
    refuse({}, "'{}' is not the name of a C function", name);
  }
  return call_extern(dtype, name, std::move(arguments));
}

}  // namespace tw::te
