#include "targets/gpu/print_call.h"

#include "support/error.h"

namespace tw::gpu {
namespace {

constexpr size_t kPrintfValues = 32;

std::string as_format(std::string_view text) {
  std::string format;
  for (const char c : text) format.append(c == '%' ? 2 : 1, c);
  return format;
}

}  // namespace

PrintCall print_call(const Print& print, const Span& span) {
  if (print.values.size() > kPrintfValues) {
    refuse(span, "a GPU prints at most {} values in a line, not {}; print them in several", kPrintfValues,
           print.values.size());
  }
  PrintCall call{.format = as_format(print.pieces[0])};
  for (size_t i = 0; i < print.values.size(); ++i) {
    const DType dtype = print.values[i]->dtype;
    const bool is_unsigned = dtype == DType::U64;
    call.format += is_float(dtype) ? "%g" : is_unsigned ? "%llu" : "%lld";
    call.format += as_format(print.pieces[i + 1]);
    call.values.push_back(cast(is_float(dtype) ? DType::F64 : is_unsigned ? dtype : DType::I64, print.values[i]));
  }
  call.format += "\n";
  return call;
}

}  // namespace tw::gpu
