#include <ostream>

#include "jit/failure.h"
#include "support/error.h"
#include "support/per_thread.h"
#include "util/log.hpp"

namespace tilewright::jit {
namespace {

struct LastMessage {
  std::string text;
};
thread_local uint64_t error_count = 0;

}  // namespace

const char* StatusCodeToString(StatusCode code) noexcept {
  switch (code) {
    case StatusCode::SUCCESS:
      return "SUCCESS";
    case StatusCode::NOT_IMPLEMENTED:
      return "NOT_IMPLEMENTED";
    case StatusCode::CUDA_ERROR:
      return "CUDA_ERROR";
    case StatusCode::INVALID_ARGUMENT:
      return "INVALID_ARGUMENT";
    case StatusCode::COMPILATION_ERROR:
      return "COMPILATION_ERROR";
    case StatusCode::COMPILATION_TIMEOUT:
      return "COMPILATION_TIMEOUT";
    case StatusCode::EXECUTION_ERROR:
      return "EXECUTION_ERROR";
    case StatusCode::KERNEL_NOT_FOUND:
      return "KERNEL_NOT_FOUND";
    case StatusCode::NOT_INITIALIZED:
      return "NOT_INITIALIZED";
    case StatusCode::NOT_COMPILED:
      return "NOT_COMPILED";
    case StatusCode::CACHE_CORRUPTED:
      return "CACHE_CORRUPTED";
    case StatusCode::PLUGIN_NOT_FOUND:
      return "PLUGIN_NOT_FOUND";
    case StatusCode::SHAPE_MISMATCH:
      return "SHAPE_MISMATCH";
    case StatusCode::UNSUPPORTED_TYPE:
      return "UNSUPPORTED_TYPE";
  }
  return "UNKNOWN";
}

std::ostream& operator<<(std::ostream& stream, StatusCode code) { return stream << StatusCodeToString(code); }

std::string GetLastErrorMessage() { return tw::per_thread<LastMessage>().text; }

StatusCode ReportError(StatusCode code, std::string message) noexcept {
  Log(LogLevel::Info, message);
  tw::per_thread<LastMessage>().text = std::move(message);
  ++error_count;
  return code;
}

}  // namespace tilewright::jit

namespace tw::jit {

uint64_t errors_reported() noexcept { return tilewright::jit::error_count; }

StatusCode report_current_exception() noexcept {
  try {
    throw;
  } catch (const Failure& error) {
    return ReportError(error.code(), error.what());
  } catch (const CompileError& error) {
    return ReportError(StatusCode::COMPILATION_ERROR, error.what());
  } catch (const ArgumentError& error) {
    return ReportError(StatusCode::INVALID_ARGUMENT, error.what());
  } catch (const std::invalid_argument& error) {
    return ReportError(StatusCode::INVALID_ARGUMENT, error.what());
  } catch (const DeviceError& error) {
    return ReportError(StatusCode::CUDA_ERROR, error.what());
  } catch (const StorageError& error) {
    return ReportError(StatusCode::CACHE_CORRUPTED, error.what());
  } catch (const std::exception& error) {
    return ReportError(StatusCode::EXECUTION_ERROR, error.what());
  } catch (...) {
    return ReportError(StatusCode::EXECUTION_ERROR, "an exception of an unknown type");
  }
}

}  // namespace tw::jit
