#include "targets/cxx/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace tw::cxx {
namespace {

constexpr std::string_view kReservedWords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl "
    "concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default "
    "delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long "
    "mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch "
    "template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void "
    "volatile wchar_t while xor xor_eq "
    "threadIdx blockIdx blockDim gridDim warpSize printf min max fmin fminf fmax fmaxf fabs fabsf rsqrt rsqrtf isnan "
    "isinf isfinite assert errno linux unix stdin stdout stderr math_errhandling NULL NAN INFINITY EOF BUFSIZ MAXFLOAT "
    "i8 u8 i16 u16 u32 i64 u64 f16 bf16 e4m3 e5m2 e2m1";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_alphanumeric(char c) { return is_digit(c) || is_lower(c) || (c >= 'A' && c <= 'Z'); }

std::vector<std::string> identifiers_in(std::string_view text) {
  std::vector<std::string> words;
  for (const auto* end = text.begin(); end != text.end();) {
    const auto* begin = std::find_if(end, text.end(), is_word_character);
    end = std::find_if_not(begin, text.end(), is_word_character);
    if (begin != end) words.emplace_back(begin, end);
  }
  return words;
}

bool is_reserved(const std::string& name) {
  static const std::unordered_set<std::string> kReserved = [] {
    std::vector<std::string> words = identifiers_in(kReservedWords);
    for (int op = 0; op <= static_cast<int>(Op::CopySign); ++op) {
      const std::string function(info(static_cast<Op>(op)).math_function);
      words.insert(words.end(), {function, function + "f"});
    }
    std::erase(words, "f");
    return std::unordered_set<std::string>(words.begin(), words.end());
  }();
  return kReserved.contains(name);
}

/// Runs of other characters become one underscore, since C++ reserves names with two.
std::string sanitized(std::string_view wanted) {
  std::string name;
  for (const char c : wanted) {
    if (is_alphanumeric(c)) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty()) return "v";
  // Headers define too many macros like INT_MAX and cudaStreamDefault to list them.
  const bool like_a_macro = name.starts_with("cuda") ||
                            (name.find('_') != std::string::npos && std::none_of(name.begin(), name.end(), is_lower));
  return is_digit(name[0]) || name == "tw" || name.starts_with("tw_") || like_a_macro ? "v_" + name : name;
}

}  // namespace

const std::string& Names::of(const Var& var) {
  std::string& name = vars_[var];
  if (name.empty()) name = fresh(var->name);
  return name;
}

const std::string& Names::of(const Buffer& buffer) {
  std::string& name = buffers_[buffer];
  if (name.empty()) name = fresh(buffer->name);
  return name;
}

std::string Names::fresh(std::string_view wanted) {
  const std::string stem = sanitized(wanted);
  std::string name = stem;
  while (is_reserved(name) || !taken_.insert(name).second) name = fmt::format("{}_{}", stem, ++suffixes_[stem]);
  return name;
}

void Names::avoid_identifiers_in(std::string_view text) {
  for (std::string& word : identifiers_in(text)) taken_.insert(std::move(word));
}

void Names::avoid_macros_in(std::string_view source) {
  const std::vector<std::string> words = identifiers_in(source);
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i - 1] == "define") taken_.insert(words[i]);
  }
}

bool is_word_character(char c) { return is_alphanumeric(c) || c == '_'; }

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '\n') {
      literal += "\\n";
    } else if (c == '"' || c == '\\' || c == '?') {  // Question marks could form trigraphs.
      literal += {'\\', c};
    } else if (c == '\0') {  // It would end the string early.
      literal += "\\\\0";
    } else if (c < ' ' || c > '~') {
      literal += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      literal += c;
    }
  }
  return literal + '"';
}

bool is_function_name(std::string_view text) {
  int depth = 0;
  for (const char c : text) {
    depth += c == '<' ? 1 : 0;
    const bool in_arguments = depth > 0 && std::string_view("<>, *-").find(c) != std::string_view::npos;
    if (!is_word_character(c) && c != ':' && !in_arguments) return false;
    depth -= c == '>' ? 1 : 0;
  }
  return depth == 0 && !text.empty() && !is_digit(text[0]);
}

}  // namespace tw::cxx
