#include "runtime/cuda_launcher.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "runtime/cuda_device.h"
#include "runtime/cuda_driver.h"
#include "runtime/stream_memory.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::runtime {
namespace {

constexpr Grid kMaxGrid = {(int64_t{1} << 31) - 1, kLongestLaterExtent, kLongestLaterExtent};
constexpr int kMaxPortableCluster = 8;

/// A `CUlaunchConfig` with the attributes that it points to.
class LaunchConfig {
 public:
  LaunchConfig(const KernelPlan& kernel, const Grid& grid, CUstream stream) {
    config_.gridDimX = grid[0];
    config_.gridDimY = grid[1];
    config_.gridDimZ = grid[2];
    config_.blockDimX = kernel.threads;
    config_.blockDimY = config_.blockDimZ = 1;
    config_.sharedMemBytes = kernel.shared_bytes;
    config_.hStream = stream;
    config_.attrs = attributes_.data();
    if (kernel.cluster > 1) add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {unsigned(kernel.cluster), 1, 1};
    if (kernel.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    if (kernel.starts_early)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  }
  LaunchConfig(const LaunchConfig&) = delete;
  LaunchConfig& operator=(const LaunchConfig&) = delete;

  [[nodiscard]] const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_[config_.numAttrs++];
    attribute.id = id;
    return attribute.value;
  }

  CUlaunchConfig config_{};
  std::array<CUlaunchAttribute, 3> attributes_{};
};

/// Copies move bits, so only the size of an element matters.
CUtensorMapDataType map_type(DType dtype) {
  // Only copies that add need more than an element's size.
  if (dtype == DType::F16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (dtype == DType::BF16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  if (dtype == DType::F32) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  switch (bits(dtype)) {
    case 8:
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 16:
      return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 32:
      return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case 64:
      return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    default:
      internal_error("a tensor map needs elements of whole bytes");
  }
}

CUtensorMapSwizzle map_swizzle(int swizzle_bytes) {
  switch (swizzle_bytes) {
    case 0:
      return CU_TENSOR_MAP_SWIZZLE_NONE;
    case 32:
      return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64:
      return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128:
      return CU_TENSOR_MAP_SWIZZLE_128B;
    default:
      internal_error("a tensor map swizzles 0, 32, 64 or 128 bytes");
  }
}

/// All that an encoded tensor map depends on.
struct MapFields {
  uint64_t address = 0;
  std::array<cuuint64_t, kMaxTensorMapRank> extents{};
  std::array<cuuint64_t, kMaxTensorMapRank> outer_strides{};
  std::array<cuuint32_t, kMaxTensorMapRank> box{};
  /// As in `PixelWalk`. The steps are by dimension, and the corners by walk.
  std::array<int, kMaxTensorMapRank> lower{};
  std::array<int, kMaxTensorMapRank> upper{};
  std::array<cuuint32_t, kMaxTensorMapRank> steps{1, 1, 1, 1, 1};
  bool is_im2col = false;
  size_t rank = 0;
  int swizzle_bytes = 0;
  int device = 0;
  DType dtype{};

  bool operator==(const MapFields&) const = default;
};

CUtensorMap encode(const MapFields& fields) {
  // The next tile along a matrix's rows is soon wanted too, and memory is faster in longer runs.
  const bool fetches_pairs = fields.rank == 2 && (fields.address | fields.outer_strides[0]) % 256 == 0;
  const CUtensorMapL2promotion promotion =
      fetches_pairs ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  CUtensorMap map;
  const CudaDriver& driver = cuda_driver();
  const auto call = [&](auto encoder, auto... box) {
    return encoder(&map, map_type(fields.dtype), fields.rank, reinterpret_cast<void*>(fields.address),
                   fields.extents.data(), fields.outer_strides.data(), box..., fields.steps.data(),
                   CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(fields.swizzle_bytes), promotion,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  driver.check(fields.is_im2col ? call(driver.cuTensorMapEncodeIm2col, fields.lower.data(), fields.upper.data(),
                                       fields.box[0], fields.box[1])
                                : call(driver.cuTensorMapEncodeTiled, fields.box.data()),
               "encoding a tensor map");
  return map;
}

/// Encoding is a large part of a launch's time on the host, and calls often repeat their tensors, so each thread
/// remembers recent maps.
CUtensorMap tensor_map(const TensorMapPlan& plan, uint64_t address, int device, const Call& call) {
  MapFields fields{.address = address,
                   .is_im2col = !plan.walks.empty(),
                   .rank = plan.extents.size(),
                   .swizzle_bytes = plan.swizzle_bytes,
                   .device = device,
                   .dtype = plan.dtype};
  ensure(fields.rank >= 1 && fields.rank <= kMaxTensorMapRank, "a tensor map has one to five dimensions");
  std::ranges::copy(plan.box, fields.box.begin());
  for (size_t side = 0; side < plan.walks.size(); ++side) {
    fields.lower[side] = plan.walks[side].lower;
    fields.upper[side] = plan.walks[side].upper;
    fields.steps[side + 1] = plan.walks[side].step;
  }
  for (size_t axis = 0; axis < fields.rank; ++axis) {
    fields.extents[axis] = plan.extents[axis].evaluate(call.slots());
    if (axis == 0) continue;
    const int64_t stride = plan.strides[axis].evaluate(call.slots());
    int64_t stride_bytes = 0;
    if (__builtin_mul_overflow(stride, bytes(plan.dtype), &stride_bytes)) {
      throw ArgumentError(fmt::format("{}: a tensor map cannot have a stride of {}", call.signature().name, stride));
    }
    fields.outer_strides[axis - 1] = stride_bytes;
  }
  struct Remembered {
    MapFields fields;
    CUtensorMap map{};
  };
  thread_local std::array<Remembered, 32> recent;
  // A kernel's plans are neighbours, so they take different places.
  Remembered& place = recent[reinterpret_cast<uintptr_t>(&plan) / sizeof(plan) % recent.size()];
  if (place.fields != fields) place = {fields, encode(fields)};
  return place.map;
}

struct LoadedKernel {
  CUfunction function = nullptr;
  /// How many blocks the device holds at once, in whole clusters.
  int64_t resident_blocks = 0;
};

/// An artifact's code on one device. Requires, to be made: that device's context is current.
/// The code stays unless it is told to go, since a captured graph may launch it after the kernel object has gone.
class Module {
 public:
  Module(const CudaArtifact& artifact, int ordinal) {
    const CudaDevice device = query_cuda_device(ordinal);
    driver_.check(driver_.cuModuleLoadData(&module_, artifact.cubin.data()),
                  fmt::format("loading code for {} onto cuda:{}, which is {} (sm_{})", artifact.architecture, ordinal,
                              device.name, device.capability));
    for (const KernelPlan& kernel : artifact.plan.kernels) kernels_.push_back(prepare(kernel, device));
  }

  [[nodiscard]] const LoadedKernel& kernel(size_t index) const { return kernels_[index]; }

  /// Requires: the device's context is current.
  void unload() const {
    TW_IMPORT(driver_.library, cuCtxSynchronize);
    TW_IMPORT(driver_.library, cuModuleUnload);
    driver_.check(cuCtxSynchronize(), "running a kernel");
    driver_.check(cuModuleUnload(module_), "unloading code");
  }

 private:
  [[nodiscard]] LoadedKernel prepare(const KernelPlan& kernel, const CudaDevice& device) const {
    const std::string doing = fmt::format("preparing {}, with {} threads and {} bytes of shared memory", kernel.name,
                                          kernel.threads, kernel.shared_bytes);
    CUfunction function = nullptr;
    driver_.check(driver_.cuModuleGetFunction(&function, module_, kernel.name.c_str()), doing);
    driver_.check(
        driver_.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes),
        doing);
    if (kernel.cluster > kMaxPortableCluster) {
      driver_.check(driver_.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                    doing);
    }
    int count = 0;
    if (kernel.cluster > 1) {
      const LaunchConfig config(kernel, {int64_t{kernel.cluster} * device.multiprocessors, 1, 1}, nullptr);
      driver_.check(driver_.cuOccupancyMaxActiveClusters(&count, function, config.get()), doing);
    } else {
      driver_.check(
          driver_.cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function, kernel.threads, kernel.shared_bytes),
          doing);
    }
    if (count == 0) throw DeviceError(fmt::format("{} has no room for a block, while {}", device.name, doing));
    return {function, int64_t{count} * (kernel.cluster > 1 ? kernel.cluster : device.multiprocessors)};
  }

  const CudaDriver& driver_ = cuda_driver();
  CUmodule module_ = nullptr;
  std::vector<LoadedKernel> kernels_;
};

/// Cuts a persistent kernel's grid to what is resident, and refuses one that the device cannot run.
void fit_to_device(Grid& grid, const KernelPlan& kernel, const LoadedKernel& loaded, const Call& call) {
  auto& [x, y, z] = grid;
  if (kernel.persistent) x = round_up(std::min(x, loaded.resident_blocks), kernel.cluster);
  if (x > kMaxGrid[0] || y > kMaxGrid[1] || z > kMaxGrid[2]) {
    throw ArgumentError(fmt::format("{}: the grid is {}, but CUDA allows at most {}; put the long extent first",
                                    call.signature().name, describe(grid), describe(kMaxGrid)));
  }
  if (kernel.cooperative && x * y * z > loaded.resident_blocks) {
    throw ArgumentError(
        fmt::format("{}: a grid barrier needs all {} blocks to run at once, but this device holds {}; use "
                    "fewer blocks, or two launches",
                    call.signature().name, x * y * z, loaded.resident_blocks));
  }
}

class CudaExecutable final : public Executable {
 public:
  explicit CudaExecutable(CudaArtifact artifact) : artifact_(std::move(artifact)) {}

  void launch(Call& call, void* stream) const override {
    const int ordinal = call.device() ? call.device()->device_id : current_cuda_device();
    const ContextScope scope(primary_context(ordinal));
    const Module& module = module_on(ordinal);
    const auto& kernels = artifact_.plan.kernels;

    const auto grids = grids_of(artifact_.plan, call);
    for (size_t index = 0; index < kernels.size(); ++index) {
      if (grids[index]) fit_to_device(*grids[index], kernels[index], module.kernel(index), call);
    }

    KernelArguments arguments(artifact_.plan, call);
    const StreamMemory scratch(arguments.scratch_bytes(), ordinal, static_cast<CUstream>(stream));
    arguments.place_scratch(scratch.address());
    for (size_t index = 0; index < kernels.size(); ++index) {
      if (!grids[index]) continue;
      const LaunchConfig config(kernels[index], *grids[index], static_cast<CUstream>(stream));
      void** const pointers = point_to_arguments(kernels[index], arguments.slots(), ordinal, call);
      const CudaDriver& driver = cuda_driver();
      const CUresult result = driver.cuLaunchKernelEx(config.get(), module.kernel(index).function, pointers, nullptr);
      if (result != CUDA_SUCCESS) driver.check(result, "launching " + kernels[index].name);
    }
  }

  void unload() const {
    for (int ordinal = 0; ordinal < kMaxCudaDevices; ++ordinal) {
      if (!loaded_[ordinal].exchange(false)) continue;
      const ContextScope scope(primary_context(ordinal));
      std::exchange(modules_[ordinal], nullptr)->unload();
    }
  }

 private:
  /// Encodes the tensor maps, which come first. The driver reads each scalar from the low bytes of its slot.
  static void** point_to_arguments(const KernelPlan& kernel, std::span<uint64_t> slots, int device, Call& call) {
    const auto maps = call.allocate<CUtensorMap>(kernel.tensor_maps.size());
    const auto pointers = call.allocate<void*>(maps.size() + slots.size());
    for (size_t index = 0; index < maps.size(); ++index) {
      const TensorMapPlan& plan = kernel.tensor_maps[index];
      maps[index] = tensor_map(plan, slots[plan.tensor], device, call);
      pointers[index] = &maps[index];
    }
    for (size_t index = 0; index < slots.size(); ++index) pointers[maps.size() + index] = &slots[index];
    return pointers.data();
  }

  const Module& module_on(int ordinal) const {
    if (!loaded_[ordinal].load(std::memory_order_acquire)) {
      const std::lock_guard lock(loading_);
      if (!modules_[ordinal]) modules_[ordinal] = std::make_unique<Module>(artifact_, ordinal);
      loaded_[ordinal].store(true, std::memory_order_release);
    }
    return *modules_[ordinal];
  }

  CudaArtifact artifact_;
  mutable std::mutex loading_;
  mutable std::array<std::atomic<bool>, kMaxCudaDevices> loaded_{};
  mutable std::array<std::unique_ptr<Module>, kMaxCudaDevices> modules_;
};

}  // namespace

std::unique_ptr<Executable> load_cuda_code(CudaArtifact artifact) {
  return std::make_unique<CudaExecutable>(std::move(artifact));
}

void unload_cuda_code(const Executable& executable) {
  if (const auto* code = dynamic_cast<const CudaExecutable*>(&executable)) code->unload();
}

}  // namespace tw::runtime
