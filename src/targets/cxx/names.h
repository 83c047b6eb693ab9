#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "ir/buffer.h"

namespace tw::cxx {

/// Gives a kernel's variables and buffers C identifiers that clash with nothing: not with each other, the language,
/// CUDA's built-ins, or what the emitter names itself, which starts with `tw_`.
class Names {
 public:
  const std::string& of(const Var& var);
  const std::string& of(const Buffer& buffer);
  /// A new identifier that resembles `wanted`.
  std::string fresh(std::string_view wanted);
  /// Keeps clear of every identifier in `text`.
  void avoid_identifiers_in(std::string_view text);
  /// Keeps clear of the macros that `source` defines.
  void avoid_macros_in(std::string_view source);

 private:
  std::unordered_map<Var, std::string, ExprHash> vars_;
  std::unordered_map<Buffer, std::string> buffers_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
};

/// An ASCII letter or digit, or an underscore.
bool is_word_character(char c);
/// A C string literal that holds exactly `text`.
std::string string_literal(std::string_view text);
/// Whether `text` can only be a function's name, perhaps qualified or with template arguments.
bool is_function_name(std::string_view text);

}  // namespace tw::cxx
