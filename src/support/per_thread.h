#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace tw {

/// This thread's one object of the type, which should be private to its file. It is destroyed when the thread ends.
/// `exit` destroys a plain `thread_local` before the program's static objects, whose destructors may still call us.
/// Such a call gets a new object here, which stays.
template <class T>
T& per_thread() {
  alignas(T) thread_local std::byte storage[sizeof(T)];
  thread_local T* object = nullptr;
  struct Owner {
    ~Owner() { std::exchange(object, nullptr)->~T(); }
  };
  if (object == nullptr) {
    thread_local const Owner owner;
    object = new (storage) T();
  }
  return *object;
}

}  // namespace tw
