// Launches one call that another process has checked. It is built for AArch64 and runs under an emulator.
//
// Its arguments are three files: the kernels as a library, a request, and the tensors' memory, which it updates. The
// request is an artifact, then for each slot of the call whether it is an offset into that memory, and its value.

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdio>

#include "runtime/artifact.h"
#include "runtime/host_launcher.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/files.h"
#include "support/library.h"

namespace tw::runtime {
namespace {

uint64_t map(const File& file) {
  const size_t size = file.status().st_size;
  void* address = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) throw DeviceError(fmt::format("cannot map {} bytes of tensors", size));
  return reinterpret_cast<uint64_t>(address);
}

void launch(const Library& library, const std::string& request_bytes, uint64_t memory) {
  ByteReader request(request_bytes);
  const Artifact artifact = decode_artifact(request.text());
  Call call(artifact.signature);
  for (size_t slot = 0; slot < call.slots().size(); ++slot) {
    const uint64_t base = request.number() != 0 ? memory : 0;
    call.restore_slot(slot, base + request.number());
  }
  std::vector<HostKernel> kernels;
  kernels.reserve(artifact.host_symbols.size());
  for (const HostSymbol& symbol : artifact.host_symbols) {
    kernels.push_back(symbol.at(library.find<std::remove_pointer_t<HostEntry>>(symbol.name.c_str())));
  }
  load_host_code(artifact.plan, std::move(kernels), nullptr)->launch(call, nullptr);
}

}  // namespace
}  // namespace tw::runtime

int main(int count, char** arguments) {
  try {
    if (count != 4) throw tw::ArgumentError("Tilewright starts this program itself");
    tw::runtime::launch(tw::Library(arguments[1], "cannot load the kernel"),
                        tw::File(arguments[2], O_RDONLY).read_all(), tw::runtime::map(tw::File(arguments[3], O_RDWR)));
    return 0;
  } catch (const std::exception& error) {
    static_cast<void>(std::fputs(error.what(), stderr));
    return 1;
  }
}
