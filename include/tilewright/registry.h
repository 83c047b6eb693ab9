#pragma once

#include <dlpack/dlpack.h>

#include <any>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

// Functions by name, under TVM's names. C++17; link libtilewright.so. Python's `register_func` and `get_global_func`
// use the same registry. Every fault is a `std::runtime_error`.

namespace tvm::runtime {

/// Nothing, a number, a string, an array, or any other object, which passes through as it is.
class TVMRetValue {
 public:
  TVMRetValue() = default;
  template <class T, std::enable_if_t<!std::is_same_v<T, TVMRetValue>, int> = 0>
  TVMRetValue(T value) {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      value_ = static_cast<int64_t>(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      value_ = static_cast<double>(value);
    } else if constexpr (std::is_same_v<T, const char*> || std::is_same_v<T, char*>) {
      value_ = std::string(value);
    } else if constexpr (std::is_same_v<T, DLTensor*> || std::is_same_v<T, const DLTensor*>) {
      value_ = borrow(*value);
    } else if constexpr (!std::is_null_pointer_v<T>) {
      value_ = std::move(value);
    }
  }

  /// Throws if it holds another kind, or an integer that does not fit. A `DLTensor*` lasts as long as this value.
  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::is_same_v<T, TVMRetValue>) {
      return *this;
    } else if constexpr (std::is_integral_v<T>) {
      constexpr uint64_t kHighest = std::numeric_limits<T>::max();
      return static_cast<T>(integer(std::numeric_limits<T>::min(), kHighest > INT64_MAX ? INT64_MAX : kHighest));
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(real());
    } else if constexpr (std::is_same_v<T, DLTensor*> || std::is_same_v<T, const DLTensor*>) {
      return tensor();
    } else {
      if (const T* held = std::any_cast<T>(&value_)) return *held;
      reject(std::is_same_v<T, std::string> ? "a string" : "an object of the C++ type that is asked for");
    }
  }
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  operator T() const {  // NOLINT(google-explicit-constructor)
    return as<T>();
  }
  operator std::string() const { return as<std::string>(); }  // NOLINT(google-explicit-constructor)
  operator DLTensor*() const { return tensor(); }             // NOLINT(google-explicit-constructor)

  [[nodiscard]] const std::any& held() const { return value_; }

 private:
  static std::any borrow(const DLTensor& tensor);
  [[nodiscard]] int64_t integer(int64_t lowest, int64_t highest) const;
  [[nodiscard]] double real() const;
  [[nodiscard]] DLTensor* tensor() const;
  [[noreturn]] void reject(const std::string& wanted) const;

  std::any value_;
  mutable std::shared_ptr<DLTensor> description_;
};
using TVMArgValue = TVMRetValue;

/// Lasts for the call.
class TVMArgs {
 public:
  explicit TVMArgs(const std::vector<TVMArgValue>& values) : values_(&values) {}

  [[nodiscard]] int size() const { return static_cast<int>(values_->size()); }
  /// Throws if there are too few.
  const TVMArgValue& operator[](int index) const;
  void require_size(int wanted) const;

 private:
  const std::vector<TVMArgValue>* values_;
};

class PackedFunc {
 public:
  using Body = std::function<void(TVMArgs, TVMRetValue*)>;

  explicit PackedFunc(Body body) : body_(std::move(body)) {}

  void CallPacked(TVMArgs args, TVMRetValue* result) const { body_(args, result); }
  template <class... Args>
  TVMRetValue operator()(Args... args) const {
    const std::vector<TVMArgValue> values{TVMArgValue(std::move(args))...};
    TVMRetValue result;
    body_(TVMArgs(values), &result);
    return result;
  }

 private:
  Body body_;
};

class Registry {
 public:
  /// `set_body` then throws if the name is taken, unless it may be overridden.
  static Registry Register(std::string name, bool can_override = false) { return {std::move(name), can_override}; }
  /// Null if there is none. The pointer stays valid, and calls whatever has the name at the time.
  static const PackedFunc* Get(const std::string& name);
  static std::vector<std::string> ListNames();

  Registry& set_body(PackedFunc::Body body);
  /// From a function with plain parameters.
  template <class Function>
  Registry& set_body_typed(Function function) {
    return set_typed(std::function(std::move(function)));
  }

 private:
  Registry(std::string name, bool can_override) : name_(std::move(name)), can_override_(can_override) {}

  template <class Result, class... Args, size_t... Index>
  static Result apply(const std::function<Result(Args...)>& function, TVMArgs args,
                      std::index_sequence<Index...> /*indices*/) {
    args.require_size(sizeof...(Args));
    return function(args[Index].template as<std::decay_t<Args>>()...);
  }
  template <class Result, class... Args>
  Registry& set_typed(std::function<Result(Args...)> function) {
    return set_body([function = std::move(function)](TVMArgs args, [[maybe_unused]] TVMRetValue* result) {
      if constexpr (std::is_void_v<Result>) {
        apply(function, args, std::index_sequence_for<Args...>());
      } else {
        *result = apply(function, args, std::index_sequence_for<Args...>());
      }
    });
  }

  std::string name_;
  bool can_override_;
};

}  // namespace tvm::runtime

namespace tvm::codegen {

/// Hands lowered code to what is registered as "codegen.build_" and the target's kind. What Python lowered gives its
/// module; a `tw::Function` gives a `std::shared_ptr<tw::driver::CompiledFunction>`.
runtime::TVMRetValue Build(const runtime::TVMArgValue& lowered, const std::string& target);

}  // namespace tvm::codegen

#define TILEWRIGHT_JOIN_TOKENS(a, b) a##b
#define TILEWRIGHT_JOIN(a, b) TILEWRIGHT_JOIN_TOKENS(a, b)
#define TVM_REGISTER_GLOBAL(name)                                                                        \
  [[maybe_unused]] static const ::tvm::runtime::Registry TILEWRIGHT_JOIN(tvm_registered_, __COUNTER__) = \
      ::tvm::runtime::Registry::Register(name)
