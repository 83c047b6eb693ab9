#pragma once

#include <string>

namespace tw {

/// A shared library that is loaded on first use and stays for the life of the process.
class Library {
 public:
  /// `name` is a path, or a file name for the system's loader to find. Throws a `DeviceError` that starts with
  /// `missing`.
  Library(const std::string& name, const std::string& missing);

  /// Throws a `DeviceError` if the library has no such function.
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  std::string name_;
  void* handle_;
};

/// The path of the loaded library that holds this function.
std::string file_holding(const void* address);

}  // namespace tw

// A member that points to the library's function of that name. Headers may rename a function to its newest version with
// a macro, so the name is expanded before it is quoted.
#define TW_QUOTE(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_IMPORT(library, name) decltype(::name)* name = (library).find<decltype(::name)>(TW_QUOTE(name))
