#include "targets/llvm/statements.h"

#include "support/error.h"

namespace tw::llvm {
namespace {

[[noreturn]] void unexpected() { internal_error("a statement that this processor lacks has reached the LLVM emitter"); }

}  // namespace

void Statements::bind_arguments(const Function& function, const std::function<Value(const Buffer&)>& tensor_at,
                                const std::function<Value(const Type&)>& scalar_of) {
  const auto bind_tensor = [&](const Buffer& tensor) { values_.bind(pointer_var(tensor), tensor_at(tensor)); };
  const auto bind_scalar = [&](const Var& var) {
    Value value = scalar_of(memory_type(var->dtype));
    if (var->dtype == DType::Bool) value = values_.operations().cast(DType::Bool, DType::U8, value);
    values_.bind(var, value);
  };
  for (const Parameter& parameter : function.parameters) {
    if (const Buffer* tensor = std::get_if<Buffer>(&parameter)) {
      bind_tensor(*tensor);
    } else {
      bind_scalar(std::get<Var>(parameter));
    }
  }
  for (const Buffer& tensor : function.scratch) bind_tensor(tensor);
  for (const Var& symbol : function.symbols) bind_scalar(symbol);
}

Var Statements::pointer_var(const Buffer& buffer) {
  Var var = make_var(buffer->name, DType::U64);
  values_.bind(buffer, var);
  return var;
}

template <class Other>
void Statements::emit(const Other& /*statement*/) {
  unexpected();
}

void Statements::emit_barrier(const Barrier& /*barrier*/) { unexpected(); }
void Statements::emit_instruction(const Instruction& /*instruction*/) { unexpected(); }

void Statements::emit_block(const Block& block) {
  for (const Stmt& stmt : block) {
    if (stmt->span) span_ = stmt->span;
    std::visit([&](const auto& kind) { emit(kind); }, stmt->kind);
  }
}

void Statements::emit_allocation(const Buffer& buffer) {
  values_.bind(pointer_var(buffer), allocate(tile_bytes(buffer)));
}

void Statements::emit(const Bind& bind) {
  define(pointer_var(bind.buffer), out_.convert("inttoptr", values_.evaluate(bind.address), "ptr"));
  for (size_t i = 0; i < bind.sizes.size(); ++i) define(bind.sizes[i], values_.evaluate(bind.values[i]));
}

void Statements::emit(const Atomic& atomic) {
  const Value old = values_.update(atomic);
  if (atomic.previous) define(atomic.previous, old);
}

void Statements::emit(const If& branch) {
  std::function<void()> otherwise;
  if (!branch.otherwise.empty()) otherwise = [&] { emit_block(branch.otherwise); };
  out_.when(values_.evaluate(branch.condition), [&] { emit_block(branch.then); }, otherwise);
}

void Statements::emit_loop(const std::function<Value()>& condition, const Block& body,
                           const std::function<void()>& step, std::string_view hint) {
  const Label test = out_.label();
  const Label inside = out_.label();
  const Loop loop{out_.label(), out_.label()};
  out_.jump(test);
  out_.start(test);
  out_.branch(condition(), inside, loop.done);
  out_.start(inside);
  loops_.push_back(loop);
  emit_block(body);
  loops_.pop_back();
  out_.jump(loop.next);
  out_.start(loop.next);
  step();
  out_.repeat(test, hint);
  out_.start(loop.done);
}

void Statements::emit(const For& loop) {
  const DType dtype = loop.var->dtype;
  const Var end = make_var("end", dtype);
  define(end, values_.evaluate(loop.end));
  const Value counter = allocate(bytes(dtype));
  out_.store(values_.evaluate(loop.begin), counter, 1);
  values_.bind_in_memory(loop.var, counter);
  const auto step = [&] {
    const Value index = values_.evaluate(loop.var);
    const Value one = constant_bits(index.type, 1);
    out_.store(out_.binary(is_signed_integer(dtype) ? "add nsw" : "add nuw", index, one), counter, 1);
  };
  emit_loop([&] { return values_.evaluate(lt(loop.var, end)); }, loop.body, step, hint_for(loop.kind));
}

void Statements::emit(const While& loop) {
  const bool outer = values_.set_polling(true);
  emit_loop([&] { return values_.evaluate(loop.condition); }, loop.body, [] {}, {});
  values_.set_polling(outer);
}

void Statements::leave_to(const Label& target) {
  out_.jump(target);
  out_.start(out_.label());
}

void Statements::emit(const Assert& check) {
  out_.when(values_.evaluate(negation(check.condition)), [&] { emit_failure(check); });
}

}  // namespace tw::llvm
