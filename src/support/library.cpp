#include "support/library.h"

#include <dlfcn.h>

#include "support/error.h"

namespace tw {

Library::Library(const std::string& name, const std::string& missing)
    : name_(name), handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw DeviceError(fmt::format("{} ({})", missing, dlerror()));
}

void* Library::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) throw DeviceError(fmt::format("{} is too old: it has no function {}", name_, symbol));
  return address;
}

std::string file_holding(const void* address) {
  Dl_info found{};
  ensure(dladdr(address, &found) != 0, "the address is in no library");
  return found.dli_fname;
}

}  // namespace tw
