#include "targets/cpu/loops.h"
#include "targets/cpu/tiles.h"

namespace tw::cpu {
namespace {

/// A square of `lanes` rows, in registers. Read as one array, moving its even elements to the front and its odd ones to
/// the back rotates the bits of each position by one; after log2(lanes) rounds, row and column have changed places.
Block transpose_square(const Region& source, const Region& destination, const Expr& row, const Expr& column,
                       int lanes) {
  const DType dtype = destination.buffer->dtype;
  const auto vector = [&](const Expr& first, int stride = 1) { return ramp(first, integer(stride), lanes); };
  Block result;
  const auto new_square = [&] {
    Buffer square = make_tile("square", dtype, Scope::Local, {int64_t{lanes} * lanes});
    result.push_back(make_stmt(Allocate{square}));
    return square;
  };
  Buffer square = new_square();
  for (int i = 0; i < lanes; ++i) {
    const Expr value = cast(dtype, load(matrix_place(source, row + i, vector(column))));
    result.push_back(assign(place(square, {vector(integer(i * lanes))}), value));
  }
  for (int done = 1; done < lanes; done *= 2) {
    const Buffer next = new_square();
    for (int i = 0; i < lanes; ++i) {
      const int first = i % (lanes / 2) * 2 * lanes + i / (lanes / 2);
      result.push_back(
          assign(place(next, {vector(integer(i * lanes))}), load(place(square, {vector(integer(first), 2)}))));
    }
    square = next;
  }
  for (int i = 0; i < lanes; ++i) {
    result.push_back(
        assign(matrix_place(destination, column + i, vector(row)), load(place(square, {vector(integer(i * lanes))}))));
  }
  return result;
}

}  // namespace

Block transpose(const Region& source, const Buffer& destination, const llvm::Machine& machine) {
  const int lanes = machine.lanes(destination->dtype);
  const Region target = Region::whole(destination);
  const int64_t rows = source.extents[source.extents.size() - 2];
  const int64_t columns = source.extents.back();
  Block result = repeat("row", integer(rows / lanes), [&](const Expr& i) {
    return repeat("column", integer(columns / lanes),
                  [&](const Expr& j) { return transpose_square(source, target, i * lanes, j * lanes, lanes); });
  });
  const auto add_edge = [&](int64_t first_row, int64_t end_row, int64_t first_column) {
    append(result, repeat("row", integer(end_row - first_row), [&](const Expr& i) {
             return repeat("column", integer(columns - first_column), [&](const Expr& j) {
               const Expr value = load(matrix_place(source, i + first_row, j + first_column));
               return Block{
                   assign(matrix_place(target, j + first_column, i + first_row), cast(destination->dtype, value))};
             });
           }));
  };
  add_edge(0, rows - rows % lanes, columns - columns % lanes);
  add_edge(rows - rows % lanes, rows, 0);
  return result;
}

}  // namespace tw::cpu
