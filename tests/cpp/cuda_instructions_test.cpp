#include "cuda_fixture.h"

namespace tw {
namespace {

using testing::HasSubstr;

class CudaInstructions : public CudaTest {
 protected:
  int tensor_map(int rank) {
    kernel.launch.tensor_maps.push_back({tensor("mapped", DType::BF16), std::vector<Expr>(rank, integer(64)),
                                         std::vector<Expr>(rank, integer(1)), std::vector<int64_t>(rank, 8), 0});
    return static_cast<int>(kernel.launch.tensor_maps.size()) - 1;
  }

  void keep(const Buffer& registers) {
    const Buffer out = tensor("out", registers->dtype);
    loop(registers->shape[0], [&](const Var& i) { add(Store{at(out, i * 1024 + thread), load(at(registers, i))}); });
  }
};

struct Product {
  DType operands;
  DType accumulator;
};

const std::vector<Product> kProducts = {
    {DType::F16, DType::F32},    {DType::F16, DType::F16},    {DType::BF16, DType::F32}, {DType::TF32, DType::F32},
    {DType::F8E4M3, DType::F32}, {DType::F8E5M2, DType::F32}, {DType::I8, DType::I32},   {DType::U8, DType::I32}};

TEST_F(CudaInstructions, AWarpSpecializedPipelineIsNotSerialized) {
  kernel.threads = 384;
  kernel.launch.cluster = 2;
  const Var steps = scalar("steps");
  const Buffer a = shared("a", DType::BF16, 4 * 8192);
  const Buffer b = shared("b", DType::BF16, 4 * 16384);
  const Buffer c = shared("c", DType::BF16, 16384);
  const Buffer full = shared("full", DType::U64, 4);
  const Buffer empty = shared("empty", DType::U64, 4);
  const int map = tensor_map(2);
  const auto in_thread = [&](int which, const auto& body) { add(If{eq(thread, which), collect(body), {}}); };

  in_thread(0, [&] {
    add(Opcode::PrefetchTensorMap, {integer(map)});
    loop(4, [&](const Var& i) {
      add(Opcode::MbarrierInit, {at(full, i), integer(1)});
      add(Opcode::MbarrierInit, {at(empty, i), integer(4)});
    });
    add(Opcode::FenceMbarrierInit);
  });
  add(Opcode::ClusterSync);
  const auto produce = [&](const Var& k) {
    add(Opcode::MbarrierWait, {at(empty, k % 4), (k / 4 % 2) ^ 1});
    add(Opcode::MbarrierArriveExpect, {at(full, k % 4), integer(49152)});
    add(TensorCopy{map, {k * 64, block * 128}, at(a, k % 4 * 8192), at(full, k % 4), 0});
    add(TensorCopy{map, {k * 64, block * 256}, at(b, k % 4 * 16384), at(full, k % 4), 3});
  };
  add(Role{"producer", 0, 128, 40, collect([&] { in_thread(0, [&] { loop(steps, produce, LoopKind::Pipelined); }); })});

  const auto consumer = [&] {
    const Buffer sums = local("sums", DType::F32, 128);
    const Buffer rounded = local("rounded", DType::BF16, 8);
    const auto consume = [&](const Var& k) {
      add(Opcode::MbarrierWait, {at(full, k % 4), k / 4 % 2});
      add(Opcode::WgmmaFence);
      loop(4, [&](const Var& i) {
        add(Wgmma{at(sums, 0),
                  256,
                  {at(a, k % 4 * 8192 + (thread / 128 - 1) * 4096 + i * 16), 16, 1024, 128, false},
                  {at(b, k % 4 * 16384 + i * 1024), 8192, 1024, 128, true},
                  either(ne(k, 0), ne(i, 0))});
      });
      add(Opcode::WgmmaCommit);
      add(Opcode::WgmmaWait, {integer(1)});
      add(If{both(lt(0, k), lt(thread % 128, 2)),
             collect([&] { add(Opcode::MbarrierArriveRemote, {at(empty, (k + 3) % 4), thread % 128}); }),
             {}});
    };
    loop(steps, consume, LoopKind::Pipelined);
    add(Opcode::WgmmaWait, {integer(0)});
    add(Opcode::PinRegisters, {at(sums, 0)});
    loop(16, [&](const Var& i) {
      add(Store{at(rounded, 0, 8), cast(DType::BF16, load(at(sums, i * 8, 8)))});
      add(Opcode::StoreMatrix, {at(rounded, 0), at(c, i * 1024 + thread % 128 * 8), integer(4), boolean(false)});
    });
    add(Opcode::FenceProxyAsync);
    add(Barrier{});
    in_thread(128, [&] {
      add(TensorCopy{map, {block, block}, at(c, 0), {}, 0});
      add(Opcode::BulkCommit);
      add(Opcode::BulkWaitRead, {integer(0)});
    });
  };
  add(Role{"consumer", 128, 256, 232, collect(consumer)});
  add(Opcode::ClusterSync);

  const std::string text = source();
  for (const char* part : {"setmaxnreg.dec.sync.aligned.u32 40", "setmaxnreg.inc.sync.aligned.u32 232",
                           "tw_descriptor_base + 0x2001000 + ", "0x40000040"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  expect_all_in_registers();
}

TEST_F(CudaInstructions, WgmmaTakesEveryType) {
  for (const auto& [operands, accumulator] : kProducts) {
    const int per_word = 32 / bits(operands);
    const Buffer tile = shared("tile", operands, 4096);
    const Buffer held = local("held", operands, 8 * per_word);
    const Buffer sums = local("sums", accumulator, 8);
    const MatrixOperand matrix = {at(tile, 0), 16, 512, 64, bits(operands) == 16};
    loop(2, [&](const Var& i) {
      add(Opcode::LoadMatrix,
          {at(held, i * 4 * per_word), at(tile, (thread + i) * 4 * per_word), integer(4), boolean(false)});
    });
    add(Opcode::PinRegisters, {at(held, 0)});
    add(Opcode::WgmmaFence);
    add(Wgmma{at(sums, 0), 16, matrix, matrix, boolean(false)});
    loop(2, [&](const Var& i) { add(Wgmma{at(sums, 0), 16, {at(held, i * 4 * per_word)}, matrix, boolean(true)}); });
    add(Opcode::WgmmaCommit);
    add(Opcode::WgmmaWait, {integer(0)});
    add(Opcode::PinRegisters, {at(sums, 0)});
    keep(sums);
  }
  expect_all_in_registers();
}

TEST_F(CudaInstructions, MmaTakesEveryType) {
  const Var steps = scalar("steps");
  for (const auto& [operands, accumulator] : kProducts) {
    const int per_word = 32 / bits(operands);
    const Buffer in = tensor("in", operands);
    const Buffer tile = shared("tile", operands, 4096);
    const Buffer a = local("a", operands, 4 * per_word);
    const Buffer b = local("b", operands, 4 * per_word);
    const Buffer sums = local("sums", accumulator, 8);
    const Expr row = thread * 4 * per_word;
    loop(8, [&](const Var& i) { add(Store{at(sums, i), integer(0, accumulator)}); });
    const auto step = [&](const Var& k) {
      add(Opcode::CpAsync, {at(tile, row), at(in, row + k % 64 * 2048, 1, lt(thread, steps)), integer(16)});
      add(Opcode::CpAsyncCommit);
      add(Opcode::CpAsyncWait, {integer(0)});
      add(Barrier{});
      add(Opcode::LoadMatrix, {at(a, 0), at(tile, row), integer(4), boolean(false)});
      loop(2, [&](const Var& i) {
        add(Opcode::LoadMatrix, {at(b, i * 2 * per_word), at(tile, row + i * 1024), integer(2), boolean(true)});
        add(Opcode::Mma, {at(sums, i * 4), at(a, 0), at(b, i * 2 * per_word)});
      });
    };
    loop(steps, step, LoopKind::Pipelined);
    keep(sums);
  }
  for (const int capability : {89, 90}) expect_all_in_registers(capability);
}

TEST_F(CudaInstructions, TensorCopiesOfEveryRankAssemble) {
  const Expr tile = at(shared("tile", DType::BF16, 1 << 15), 0);
  const Expr barrier = at(shared("barrier", DType::U64, 1), 0);
  for (int rank = 1; rank <= 5; ++rank) {
    const int map = tensor_map(rank);
    const std::vector<Expr> coordinates(rank, block);
    add(TensorCopy{map, coordinates, tile, barrier, 0});
    add(TensorCopy{map, coordinates, tile, barrier, 3});
    add(TensorCopy{map, coordinates, tile, {}, 0});
  }
  expect_all_in_registers();
}

TEST_F(CudaInstructions, MbarriersAndShufflesNeedNoHopper) {
  const Expr barrier = at(shared("barrier", DType::U64, 1), 0);
  add(Opcode::MbarrierInit, {barrier, integer(128)});
  add(Opcode::FenceMbarrierInit);
  add(Opcode::CpAsync, {at(shared("tile", DType::F32, 128), thread), at(tensor("in", DType::F32), thread), integer(4)});
  add(Opcode::CpAsyncArrive, {barrier});
  add(Opcode::MbarrierArrive, {barrier});
  add(Opcode::MbarrierWait, {barrier, boolean(false)});
  add(Opcode::SyncWarp);
  for (const DType dtype : {DType::Bool, DType::I4, DType::BF16, DType::F32, DType::U64, DType::F64}) {
    const Expr element = at(tensor("values", dtype), thread);
    const Var swapped = make_var("swapped", dtype);
    const Var first = make_var("first", dtype);
    add(Instruction{Opcode::ShuffleXor, {load(element), integer(1)}, swapped});
    add(Instruction{Opcode::Shuffle, {swapped, integer(0)}, first});
    add(Store{element, first});
  }
  for (const int capability : {80, 90}) expect_all_in_registers(capability);
}

}  // namespace
}  // namespace tw
