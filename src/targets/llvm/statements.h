#pragma once

#include "ir/function.h"
#include "targets/llvm/values.h"

namespace tw::llvm {

/// Writes the statements that mean the same on every processor. A subclass writes the rest, and says where values live.
class Statements {
 public:
  virtual ~Statements() = default;

 protected:
  Statements(Writer& out, const Machine& machine) : out_(out), values_(out, machine) {}

  /// Binds the function's parameters, scratch tensors and symbols, in the order that a launch gives them.
  void bind_arguments(const Function& function, const std::function<Value(const Buffer&)>& tensor_at,
                      const std::function<Value(const Type&)>& scalar_of);
  /// A new variable for the address of the buffer.
  Var pointer_var(const Buffer& buffer);

  virtual void emit_block(const Block& block);
  /// Memory that lasts to the end of the current block.
  virtual Value allocate(int64_t size) = 0;
  virtual void define(const Var& var, const Value& value) { values_.bind(var, value); }
  /// The name of LLVM's hint for such a loop, or nothing.
  [[nodiscard]] virtual std::string_view hint_for(LoopKind /*kind*/) const { return {}; }

  virtual void emit_allocation(const Buffer& buffer);
  /// What follows an assertion that has failed.
  virtual void emit_failure(const Assert& check) = 0;
  virtual void emit_print(const Print& print) = 0;
  virtual void emit_grid_barrier() = 0;
  virtual void emit_barrier(const Barrier& barrier);
  virtual void emit_instruction(const Instruction& instruction);

  Writer& out_;
  Values values_;
  /// Of the current statement.
  Span span_;

 private:
  struct Loop {
    Label next;
    Label done;
  };

  void emit(const Allocate& allocation) { emit_allocation(allocation.buffer); }
  void emit(const Bind& bind);
  void emit(const Let& let) { define(let.var, values_.evaluate(let.value)); }
  void emit(const Store& store) { values_.store(store); }
  void emit(const Evaluate& evaluate) { values_.evaluate(evaluate.value); }
  void emit(const Atomic& atomic);
  void emit(const If& branch);
  void emit(const For& loop);
  void emit(const While& loop);
  void emit(const Break& /*jump*/) { leave_to(loops_.back().done); }
  void emit(const Continue& /*jump*/) { leave_to(loops_.back().next); }
  void emit(const Assert& check);
  void emit(const Print& print) { emit_print(print); }
  void emit(const GridBarrier& /*barrier*/) { emit_grid_barrier(); }
  void emit(const Barrier& barrier) { emit_barrier(barrier); }
  void emit(const Instruction& instruction) { emit_instruction(instruction); }
  template <class Other>
  void emit(const Other& statement);

  /// `step` runs at the end of each iteration, continued or not.
  void emit_loop(const std::function<Value()>& condition, const Block& body, const std::function<void()>& step,
                 std::string_view hint);
  void leave_to(const Label& target);

  std::vector<Loop> loops_;
};

}  // namespace tw::llvm
