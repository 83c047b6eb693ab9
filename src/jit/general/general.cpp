#include "jit/general/general.h"

#include <algorithm>
#include <utility>

#include "runtime/stream_memory.h"

namespace tw::jit {
namespace {

/// Memory for the length of one problem's work on the default stream.
class StepMemory {
 public:
  StepMemory(DLDevice device, int64_t size) {
    if (device.device_type == kDLCPU) {
      host_ = std::make_unique_for_overwrite<std::byte[]>(size);
    } else {
      scope_.emplace(runtime::primary_context(device.device_id));
      device_.emplace(size, device.device_id, nullptr);
    }
  }

  [[nodiscard]] void* address() const { return device_ ? reinterpret_cast<void*>(device_->address()) : host_.get(); }

 private:
  std::unique_ptr<std::byte[]> host_;
  std::optional<runtime::ContextScope> scope_;
  std::optional<runtime::StreamMemory> device_;
};

struct StepTensor {
  void* address;
  std::initializer_list<int64_t> shape;
};

/// A product with one row or one column would leave its tiles nearly empty.
std::optional<Problem> as_gemv(Problem problem) {
  const Form form = problem.key.form;
  const auto& sizes = problem.key.sizes;
  const int64_t m = sizes[0];
  const int64_t n = sizes[1];
  if (std::min(m, n) > 1 || std::max(sizes[3], sizes[4]) > 1 || !has_kernels(Kind::Gemv, form.dtype))
    return std::nullopt;
  if (n > 1) std::swap(problem.operands[0], problem.operands[1]);
  problem.key = {{Kind::Gemv, form.dtype, n > 1 ? !form.transpose_b : form.transpose_a}, {m * n, sizes[2]}};
  return problem;
}

class GeneralRun {
 public:
  GeneralRun(const GeneralKernels& kernels, DLDevice device) : kernels_(kernels), device_(device) {}

  void whole(const Problem& problem) const {
    const GeneralKernel& kernel = kernels_(last_step(problem.key.form), device_);
    runtime::Call call(kernel.signature);
    bind(problem, call);
    kernel.launch(call);
  }

  void product(Problem problem) const {
    if (const std::optional<Problem> by_vector = as_gemv(problem)) return whole(*by_vector);
    const OperandTypes operands = operands_of(problem.key);
    std::array<std::optional<StepMemory>, 2> turned;
    for (size_t side = 0; side < 2; ++side) {
      Form& form = problem.key.form;
      if (!std::exchange(side == 0 ? form.transpose_a : form.transpose_b, false)) continue;
      const OperandType& stored = operands.types[side];
      const auto [batch, rows, columns, unused] = stored.extents;
      void* const copy = turned[side].emplace(device_, stored.size_in_bytes()).address();
      step(moving_step(Step::Transpose, form.dtype), {problem.operands[side], {batch, rows, columns}},
           {copy, {batch, columns, rows}}, {});
      problem.operands[side] = copy;
    }
    whole(problem);
  }

  /// The kernel gives a whole column to one thread, so long columns are turned into rows.
  void column_softmax(const Problem& problem) const {
    constexpr int64_t kLongColumn = 32;
    const DType dtype = problem.key.form.dtype;
    const OperandType x = operands_of(problem.key).types[0];
    const auto [outer, length, inner, unused] = x.extents;
    if (length < kLongColumn || outer * inner > kMaxDimension) return whole(problem);
    const StepMemory rows(device_, x.size_in_bytes());
    const StepMemory results(device_, x.size_in_bytes());
    const GeneralId transpose = moving_step(Step::Transpose, dtype);
    step(transpose, {problem.operands[0], {outer, length, inner}}, {rows.address(), {outer, inner, length}}, {});
    whole({{{Kind::Softmax, dtype}, {outer * inner, length}}, device_, {rows.address(), results.address()}});
    step(transpose, {results.address(), {outer, inner, length}}, {problem.operands[1], {outer, length, inner}}, {});
  }

  void pool(const Problem& problem) const {
    const OperandTypes operands = operands_of(problem.key);
    const auto& x = operands.types[0].extents;
    const auto& y = operands.result().extents;
    step(last_step(problem.key.form), {problem.operands[0], {x[0], x[1], x[2], x[3]}},
         {problem.operands[1], {y[0], y[1], y[2], y[3]}}, std::span(problem.key.sizes).subspan(kWindowSizeAt, 4));
  }

  /// The product of the weight and the images' windows, added to the bias.
  void convolution(const Problem& problem) const {
    // A GPU needs many images at once to fill it.
    const int64_t most_bytes = (device_.device_type == kDLCPU ? 8 : 128) << 20;
    const DType dtype = problem.key.form.dtype;
    const OperandTypes operands = operands_of(problem.key);
    const auto [batch, channels, height, width] = operands.types[0].extents;
    const auto [filters, depth, window_height, window_width] = operands.types[1].extents;
    const int64_t down = operands.result().extents[2];
    const int64_t across = operands.result().extents[3];
    const int64_t terms = depth * window_height * window_width;
    const int64_t pixels = down * across;
    const auto at_image = [&](size_t operand, int64_t image) {
      const OperandType& type = operands.types[operand];
      return static_cast<char*>(problem.operands[operand]) + type.size_in_bytes() / type.extents[0] * image;
    };

    step(moving_step(Step::Spread, dtype), {problem.operands[2], {filters, 1}},
         {problem.operands[3], {batch, filters, pixels}}, {});
    const int64_t together = std::clamp<int64_t>(most_bytes / bytes(dtype, terms) / pixels, 1, batch);
    const StepMemory windows(device_, together * bytes(dtype, terms) * pixels);
    for (int64_t first = 0; first < batch; first += together) {
      const int64_t images = std::min(together, batch - first);
      step(moving_step(Step::Unfold, dtype), {at_image(0, first), {images, channels, height, width}},
           {windows.address(), {images, channels, window_height, window_width, down, across}},
           std::span(problem.key.sizes).subspan(kStrideAt, 4));
      whole({.key = {{.kind = Kind::Gemm, .dtype = dtype, .accumulates = true}, {filters, pixels, terms, 1, images}},
             .device = device_,
             .operands = {problem.operands[1], windows.address(), at_image(3, first)},
             .beta = 1});
    }
  }

 private:
  void step(const GeneralId& id, const StepTensor& x, const StepTensor& y, std::span<const int64_t> scalars) const {
    const GeneralKernel& kernel = kernels_(id, device_);
    runtime::Call call(kernel.signature);
    size_t parameter = 0;
    for (const StepTensor* tensor : {&x, &y}) {
      call.set_tensor(parameter++, {.data = tensor->address,
                                    .device = device_,
                                    .ndim = static_cast<int>(tensor->shape.size()),
                                    .dtype = runtime::to_dlpack(id.form.dtype),
                                    .shape = const_cast<int64_t*>(tensor->shape.begin())});
    }
    for (const int64_t scalar : scalars) call.set_scalar(parameter++, scalar);
    call.finish();
    kernel.launch(call);
  }

  const GeneralKernels& kernels_;
  DLDevice device_;
};

}  // namespace

void run_general(const Problem& problem, const GeneralKernels& kernels) {
  const GeneralRun run(kernels, problem.device);
  switch (problem.key.form.kind) {
    case Kind::Gemm:
      return run.product(problem);
    case Kind::Convolution:
      return run.convolution(problem);
    case Kind::ColumnSoftmax:
      return run.column_softmax(problem);
    case Kind::MaxPool:
    case Kind::AveragePool:
      return run.pool(problem);
    default:
      return run.whole(problem);
  }
}

}  // namespace tw::jit
