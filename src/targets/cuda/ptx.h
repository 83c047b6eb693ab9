#pragma once

#include "targets/cuda/writer.h"

namespace tw::cuda {

/// Builds the call of a helper that is one volatile `asm` statement, and the helper too. Each method adds an argument,
/// and returns the text that stands for it in the instruction. Registers that are written must be added first.
class PtxCall {
 public:
  explicit PtxCall(Writer& writer) : writer_(writer) {}

  enum class Use : uint8_t { Read, Write, Update };
  /// A list in braces, of `count` registers that start at a local place.
  std::string registers(std::string_view name, const Expr& place, int count, Use use);
  std::string value(std::string_view name, DType dtype, Code code);
  /// An integer or Bool, as 32 bits.
  std::string value(std::string_view name, const Expr& expr);
  /// An address in brackets. Requires: the place has no mask.
  std::string shared(std::string_view name, const Expr& place);
  /// A generic address, without brackets.
  std::string pointer(std::string_view name, Code code);

  /// Prints the call. `name` must tell this instruction from all others.
  void write(std::string_view name, const std::string& instruction, bool touches_memory = true);

 private:
  struct AsmOperand {
    std::string constraint;
    std::string name;
    /// The length of the array that `name` points to, or 0 for a value.
    int count = 0;
  };
  std::string add(std::string parameter, Code argument, AsmOperand operand);
  [[nodiscard]] std::string operand_list(bool outputs) const;

  Writer& writer_;
  std::string parameters_;
  std::vector<Code> arguments_;
  std::vector<AsmOperand> operands_;
  int slots_ = 0;
};

}  // namespace tw::cuda
