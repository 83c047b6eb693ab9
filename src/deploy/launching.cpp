#include "deploy/launching.h"

#include <cstring>

#include "runtime/linked_code.h"
#include "support/error.h"
#include "support/per_thread.h"

// The generated source defines these. Each function has a variant for the best conditions, then one for any.
extern "C" {
extern const uint64_t tilewright_function_count;
extern const char* const tilewright_artifacts[];
extern const uint64_t tilewright_artifact_sizes[];
/// Those of each variant in turn.
extern const tw::runtime::HostEntry tilewright_host_entries[];
}

namespace tw::deploy {
namespace {

using runtime::Call;

static_assert(sizeof(TilewrightTensor) == sizeof(DLTensor) &&
              offsetof(TilewrightTensor, dtype) == offsetof(DLTensor, dtype) &&
              offsetof(TilewrightTensor, strides) == offsetof(DLTensor, strides));

/// More than any kernel's tensors have. It stops a stray rank before the shape is read.
constexpr int kMaxRank = 64;

void give_scalar(Call& call, size_t parameter, const void* value) {
  const DType dtype = call.signature().parameters[parameter].dtype;
  uint64_t raw = 0;
  std::memcpy(&raw, value, bytes(dtype));
  if (runtime::is_packed(dtype)) {
    const int64_t number = is_signed_integer(dtype) ? static_cast<int8_t>(raw) : static_cast<int64_t>(raw);
    if (!runtime::fits(dtype, number)) {
      call.reject(parameter, fmt::format("must fit in {}, but is {}", name_of(dtype), number));
    }
    raw &= 0xf;
  }
  call.set_scalar(parameter, raw);
}

/// Array libraries never make the faults that are refused here, but a structure that is filled by hand may.
void give_tensor(Call& call, size_t parameter, const void* description) {
  DLTensor tensor;
  std::memcpy(&tensor, description, sizeof tensor);
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) call.reject(parameter, fmt::format("has the rank {}", tensor.ndim));
  if (tensor.ndim > 0 && tensor.shape == nullptr) call.reject(parameter, "has a null shape");
  const std::span<const int64_t> shape(tensor.shape, tensor.ndim);
  int64_t elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(elements, extent, &elements)) {
      call.reject(parameter, fmt::format("has the impossible shape {}", runtime::describe(shape)));
    }
  }
  if (tensor.data == nullptr && elements > 0) call.reject(parameter, "has null data");
  call.set_tensor(parameter, tensor);
}

struct LastError {
  std::string text;
};
std::string& last_error() { return per_thread<LastError>().text; }

TilewrightStatus fail(TilewrightStatus status, const std::exception& error) noexcept {
  try {
    last_error() = error.what();
  } catch (const std::bad_alloc&) {
    last_error() = "out of memory";  // Short enough to need none.
  }
  return status;
}

}  // namespace

std::vector<ExportedFunction> load_functions() {
  std::vector<ExportedFunction> functions(tilewright_function_count);
  const runtime::HostEntry* entry = tilewright_host_entries;
  for (size_t index = 0; index < 2 * functions.size(); ++index) {
    const runtime::Artifact artifact =
        runtime::decode_artifact({tilewright_artifacts[index], tilewright_artifact_sizes[index]});
    functions[index / 2].signature = artifact.signature;
    functions[index / 2].variants[index % 2] = runtime::load_linked_code(artifact, entry);
    entry += artifact.host_symbols.size();
  }
  return functions;
}

void give_arguments(Call& call, const void* const* arguments) {
  const std::vector<runtime::ParameterSpec>& parameters = call.signature().parameters;
  for (size_t parameter = 0; parameter < parameters.size(); ++parameter) {
    if (!parameters[parameter].is_tensor) {
      give_scalar(call, parameter, arguments[parameter]);
    } else if (arguments[parameter] == nullptr) {
      call.leave_out(parameter);
    } else {
      give_tensor(call, parameter, arguments[parameter]);
    }
  }
  call.finish();
}

TilewrightStatus status_of_failure() noexcept {
  try {
    throw;
  } catch (const ArgumentError& error) {
    return fail(TILEWRIGHT_ARGUMENT_ERROR, error);
  } catch (const DeviceError& error) {
    return fail(TILEWRIGHT_DEVICE_ERROR, error);
  } catch (const std::exception& error) {
    return fail(TILEWRIGHT_INTERNAL_ERROR, error);
  }
}

}  // namespace tw::deploy

extern "C" const char* tilewright_exported_error() noexcept { return tw::deploy::last_error().c_str(); }
