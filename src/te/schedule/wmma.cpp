#include "te/schedule/wmma.h"

#include "ir/printer.h"
#include "ir/walk.h"
#include "support/error.h"

namespace tw::te {
namespace {

constexpr int64_t kSide = 16;
constexpr int64_t kPerLane = kFragmentElements / kWarpLanes;

struct Fragment {
  Buffer registers;
  Expr first;
  std::string_view scope;

  [[nodiscard]] Expr at(const Operand& index) const { return place(registers, {first + index}); }
};

class Expander {
 public:
  Expander(const Expr& call, const Span& span, const FragmentScopes& scopes, const Expr& lane, const Facts& facts)
      : call_(call), span_(span), scopes_(scopes), lane_(lane), facts_(facts) {}

  [[nodiscard]] std::optional<Block> run() const {
    const std::vector<Expr>& args = call_->args;
    if (is("tvm_mma_sync", 8)) return multiply();
    if (is("tvm_fill_fragment", 6)) {
      const Fragment target = sized_fragment();
      return each([&](const Var& r) { return Store{target.at(r), cast(target.registers->dtype, args[5])}; });
    }
    if (is("tvm_load_matrix_sync", 8)) {
      const Fragment target = sized_fragment();
      return each([&](const Var& r) { return Store{target.at(r), load(in_memory(target, r))}; });
    }
    if (is("tvm_store_matrix_sync", 8)) {
      const Fragment source = sized_fragment();
      return each([&](const Var& r) { return Store{in_memory(source, r), load(source.at(r))}; });
    }
    return std::nullopt;
  }

 private:
  [[noreturn]] void fail(const std::string& need) const { refuse(span_, "{} needs {}", call_->name, need); }

  [[nodiscard]] bool is(std::string_view name, size_t operands) const {
    if (call_->name != name) return false;
    if (call_->args.size() != operands) fail(fmt::format("{} arguments, but has {}", operands, call_->args.size()));
    return true;
  }

  [[nodiscard]] Fragment fragment(const Expr& data, const Expr& index) const {
    const auto found = data->op == Op::Place ? scopes_.find(data->buffer) : scopes_.end();
    if (found == scopes_.end()) fail(fmt::format("the data of a buffer in a wmma scope, not `{}`", to_string(data)));
    const int64_t count = *as_int(data->buffer->shape[0]) / kPerLane;
    if (!is_integer(index->dtype) || !facts_.proves(both(le(0, index), lt(index, count)))) {
      fail(fmt::format("one of the {} fragments of '{}', not `{}`", count, data->buffer->name, to_string(index)));
    }
    return {data->buffer, cast(DType::I32, index) * kPerLane, found->second};
  }

  /// From (data, m, n, k, index, ...).
  [[nodiscard]] Fragment sized_fragment() const {
    const std::vector<Expr>& args = call_->args;
    if (!is_int(args[1], kSide) || !is_int(args[2], kSide) || !is_int(args[3], kSide)) {
      fail(fmt::format("m = n = k = 16, not {}, {}, {}", to_string(args[1]), to_string(args[2]), to_string(args[3])));
    }
    return fragment(args[0], args[4]);
  }

  /// The place of register `r`, from (..., address, stride, is column-major).
  [[nodiscard]] Expr in_memory(const Fragment& fragment, const Var& r) const {
    const Expr& start = call_->args[5];
    const Expr& stride = call_->args[6];
    const std::optional<int64_t> by_columns = as_int(call_->args[7]);
    if (start->op != Op::Place || start->buffer->dtype != fragment.registers->dtype || !is_integer(stride->dtype) ||
        !by_columns) {
      fail(fmt::format("the access_ptr of a {} buffer, a stride and a layout", name_of(fragment.registers->dtype)));
    }
    const Expr group = lane_ / 4;
    const Expr pair = lane_ % 4 * 2 + r % 2;
    const bool is_b = fragment.scope == kMatrixB;
    const Expr row = (is_b ? pair : group) + r / 2 % 2 * 8;
    const Expr column = (is_b ? group : pair) + r / 4 * 8;
    return place(start->buffer, {start->args[0] + (*by_columns != 0 ? column * stride + row : row * stride + column)});
  }

  [[nodiscard]] Block each(const std::function<Store(const Var&)>& step) const {
    const Var r = make_var("r");
    return {make_stmt(For{r, integer(0), integer(kPerLane), {make_stmt(step(r), span_)}, LoopKind::Unrolled}, span_)};
  }

  /// From the data and index of d, a, b and c, for d = a b + c.
  [[nodiscard]] Block multiply() const {
    const std::vector<Expr>& args = call_->args;
    const Fragment d = fragment(args[0], args[1]);
    const Fragment a = fragment(args[2], args[3]);
    const Fragment b = fragment(args[4], args[5]);
    const Fragment c = fragment(args[6], args[7]);
    if (d.scope != kAccumulator || a.scope != kMatrixA || b.scope != kMatrixB || c.scope != kAccumulator) {
      fail("fragments in the scopes wmma.accumulator, wmma.matrix_a, wmma.matrix_b and wmma.accumulator");
    }
    const DType operand = a.registers->dtype;
    const DType sum = d.registers->dtype;
    const bool is_known =
        operand == DType::F16 ? sum == DType::F16 || sum == DType::F32 : operand == DType::BF16 && sum == DType::F32;
    if (!is_known || b.registers->dtype != operand || c.registers->dtype != sum) {
      fail("float16 operands with float16 or float32 sums, or bfloat16 with float32; use T.gemm for other types");
    }
    Block block;
    if (c.at(0) != d.at(0)) block = each([&](const Var& r) { return Store{d.at(r), load(c.at(r))}; });
    for (const int64_t half : {int64_t{0}, kPerLane / 2}) {
      block.push_back(make_stmt(Instruction{Opcode::Mma, {d.at(half), a.at(0), b.at(half)}}, span_));
    }
    return block;
  }

  const Expr& call_;
  const Span& span_;
  const FragmentScopes& scopes_;
  const Expr& lane_;
  const Facts& facts_;
};

void check_no_fragment(const Expr& expr, const Span& span, const FragmentScopes& scopes) {
  visit(expr, [&](const Expr& part) {
    if (part->op != Op::Place || !scopes.contains(part->buffer)) return;
    refuse(span, "'{}' is in {}, so only tvm_load_matrix_sync and the like can use it", part->buffer->name,
           scopes.at(part->buffer));
  });
}

}  // namespace

Block expand_wmma(const Block& code, const FragmentScopes& scopes, const Expr& lane, const Facts& facts) {
  return rewrite_with_facts(code, facts, [&](const Stmt& stmt, const Facts& here) -> std::optional<Block> {
    const auto* evaluate = as<Evaluate>(stmt);
    if (evaluate != nullptr && evaluate->value->op == Op::Extern) {
      if (auto expanded = Expander(evaluate->value, stmt->span, scopes, lane, here).run()) {
        const std::vector<Expr>& args = evaluate->value->args;
        if (evaluate->value->name != "tvm_mma_sync") check_no_fragment(args[5], stmt->span, scopes);
        return expanded;
      }
    }
    for_each_expr(stmt, [&](const Expr& expr) { check_no_fragment(expr, stmt->span, scopes); });
    return std::nullopt;
  });
}

}  // namespace tw::te
