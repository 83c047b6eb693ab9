#pragma once

#include "sim/program.h"

namespace tw::sim {

/// Turns expressions into the steps of a program's last command, and gives variables and buffers their homes.
class ExprCompiler {
 public:
  ExprCompiler(const Kernel& kernel, Level level, const Bindings& bindings, Program& program);

  /// Appends the command that later steps belong to.
  Command& start_command();
  Slots values(const Expr& expr) { return values(expr, kTrue); }
  Slot value(const Expr& expr) { return values(expr).front(); }
  Access place(const Expr& place) { return access(place, kTrue); }
  Access region(const Region& region);
  size_t storage(const Buffer& buffer);

  Slots define(const Var& var);
  void bind(const Buffer& buffer, Slot address, Slot bytes) { binds_[storage(buffer)] = {address, bytes}; }
  /// Variables defined while `body` runs give their slots back afterwards.
  template <class Body>
  void scoped(const Body& body) {
    const uint32_t live = live_variables_;
    body();
    live_variables_ = live;
  }

 private:
  /// Memory is read only in the lanes where `guard` holds.
  Slots values(const Expr& expr, Slot guard);
  Slots translate(const Expr& expr, Slot guard);
  Slots operation(const Expr& expr, Slot guard);
  Slots read(const Expr& expr, Slot guard);
  Access access(const Expr& place, Slot guard);
  Access corner(const Buffer& buffer, const std::vector<Expr>& indices, Slot guard);
  void place_on_chip(Storage& storage);

  Slot constant_slot(Scalar value);
  Slot temporaries(int count);
  Slot emit(Op op, DType result, DType operand, const Slots& operands);
  Slot narrowed(Slot guard, Slot condition, bool holds);

  const Kernel& kernel_;
  Level level_;
  const Bindings& bindings_;
  Program& program_;
  std::unordered_map<uint64_t, Slot> constants_;
  std::unordered_map<Expr, Slots, ExprHash> variables_;
  /// What the current command has computed already.
  std::unordered_map<Expr, Slots, ExprHash> computed_;
  std::map<Buffer, size_t, ByCreation> storages_;
  std::map<size_t, std::pair<Slot, Slot>> binds_;
  uint32_t live_variables_ = 0;
  uint32_t live_temporaries_ = 0;
};

}  // namespace tw::sim
