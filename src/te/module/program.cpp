#include "te/module/program.h"

#include <algorithm>
#include <utility>

#include "ir/scalar.h"
#include "runtime/cuda_device.h"
#include "support/error.h"
#include "targets/host/formulas.h"
#include "targets/host/interface.h"
#include "te/module/registry.h"

namespace tw::te {
namespace {

void run_kernels(const driver::CompiledFunction& kernels, std::vector<Array>& arrays, const runtime::Call& outer,
                 void* stream) {
  runtime::Call call(kernels.signature());
  for (size_t index = 0; index < arrays.size(); ++index) {
    if (kernels.signature().parameters[index].is_tensor) {
      call.set_tensor(index, arrays[index].describe());
    } else {
      call.set_scalar(index, outer.slots()[index]);
    }
  }
  call.finish();
  kernels.launch(call, stream);
}

}  // namespace

Program::Program(const LoweredSchedule& lowered, const driver::Target& target, const driver::Settings& settings)
    : signature_(host::signature_of(lowered.function, target.memory())) {
  const Function& whole = lowered.function;
  const host::FormulaWriter writer(whole);
  for (runtime::ParameterSpec& spec : signature_.parameters) spec.touched = spec.is_tensor;
  for (runtime::SymbolSpec& symbol : signature_.symbols) symbol.needed = true;

  Function part = whole;
  part.scratch.clear();
  tensors_ = signature_.parameters;
  for (const Buffer& scratch : whole.scratch) {
    part.parameters.emplace_back(scratch);
    tensors_.push_back({scratch->name, scratch->dtype, true, writer.write(scratch->shape, whole.span)});
  }
  const auto position = [&](const Tensor& tensor) {
    const auto found = std::ranges::find(part.parameters, Parameter(tensor.buffer()));
    ensure(found != part.parameters.end(), "a tensor of an extern stage is neither a parameter nor scratch");
    return static_cast<size_t>(found - part.parameters.begin());
  };

  auto next = whole.kernels.begin();
  const auto compile_up_to = [&](size_t count) {
    const auto end = whole.kernels.begin() + static_cast<ptrdiff_t>(count);
    if (next == end) return;
    part.kernels.assign(std::exchange(next, end), end);
    steps_.emplace_back(std::make_shared<driver::CompiledFunction>(part, target, settings));
  };
  for (const auto& [op, after] : lowered.calls) {
    compile_up_to(after);
    const ExternCall& call = *as<ExternCall>(op);
    Callback callback{call.function};
    for (const ExternCall::Argument& argument : call.arguments) {
      if (const auto* tensor = std::get_if<Tensor>(&argument)) {
        callback.arguments.emplace_back(position(*tensor));
      } else if (const auto* output = std::get_if<ExternCall::Output>(&argument)) {
        const size_t index = position({op, output->index});
        if (index < signature_.parameters.size()) signature_.parameters[index].written = true;
        callback.arguments.emplace_back(index);
      } else if (const auto* text = std::get_if<std::string>(&argument)) {
        callback.arguments.emplace_back(*text);
      } else if (const Expr& value = std::get<Expr>(argument); value->op == Op::Const && is_float(value->dtype)) {
        callback.arguments.emplace_back(Scalar{.dtype = value->dtype, .bits = value->bits}.as_float());
      } else if (is_float(value->dtype)) {
        refuse(op->span, "'{}' passes '{}' a float that is no constant; pass it in a tensor", op->name, call.function);
      } else {
        callback.arguments.emplace_back(writer.write({value}, op->span)[0]);
      }
    }
    steps_.emplace_back(std::move(callback));
  }
  compile_up_to(whole.kernels.size());
}

std::string Program::source() const {
  std::string text;
  for (const Step& step : steps_) {
    if (const auto* kernels = std::get_if<0>(&step)) text += (*kernels)->best().source;
  }
  return text;
}

void Program::launch(runtime::Call& call, void* stream, const std::shared_ptr<void>& owner) const {
  const bool on_cuda = signature_.memory == runtime::Memory::Cuda;
  DLDevice device{kDLCPU, 0};
  if (on_cuda) device = {kDLCUDA, call.device() ? call.device()->device_id : runtime::current_cuda_device()};
  const auto wait = [&] {
    if (on_cuda) runtime::synchronize_cuda_stream(device.device_id, stream);
  };

  std::vector<Array> arrays(tensors_.size());
  for (size_t index = 0; index < arrays.size(); ++index) {
    const runtime::ParameterSpec& spec = tensors_[index];
    std::vector<int64_t> shape;
    shape.reserve(spec.shape.size());
    for (const runtime::Formula& size : spec.shape) shape.push_back(size.evaluate(call.slots()));
    if (index >= signature_.parameters.size()) {
      arrays[index] = Array::allocate(shape, spec.dtype, device);
    } else if (spec.is_tensor) {
      arrays[index] = {{owner, reinterpret_cast<void*>(call.slots()[index])}, device, spec.dtype, shape};
    }
  }
  for (const Step& step : steps_) {
    const auto* callback = std::get_if<Callback>(&step);
    if (callback == nullptr) {
      run_kernels(*std::get<0>(step), arrays, call, stream);
      wait();
      continue;
    }
    std::vector<std::any> values;
    for (const auto& argument : callback->arguments) {
      if (const auto* index = std::get_if<size_t>(&argument)) values.emplace_back(arrays[*index]);
      if (const auto* size = std::get_if<runtime::Formula>(&argument))
        values.emplace_back(size->evaluate(call.slots()));
      if (const auto* number = std::get_if<double>(&argument)) values.emplace_back(*number);
      if (const auto* text = std::get_if<std::string>(&argument)) values.emplace_back(*text);
    }
    wait();
    registered_function(callback->function)(values);
    synchronize(device);
  }
}

}  // namespace tw::te
