#include "targets/cpu/product.h"

namespace tw::cpu {

// Read as one array, moving the square's even elements to the front and its odd ones to the back rotates the bits of
// each position by one; after log2(lanes) rounds, row and column have changed places.
Block transpose_square(const Matrix& source, const Matrix& destination, int lanes) {
  const DType dtype = destination.dtype();
  const auto vector = [&](const Expr& first, int stride = 1) { return ramp(first, integer(stride), lanes); };
  Block result;
  const auto new_square = [&] {
    Buffer square = make_tile("square", dtype, Scope::Local, {int64_t{lanes} * lanes});
    result.push_back(make_stmt(Allocate{square}));
    return square;
  };
  Buffer square = new_square();
  for (int i = 0; i < lanes; ++i) {
    const Expr value = cast(dtype, load(source.at(integer(i), vector(integer(0)))));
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
        assign(destination.at(integer(i), vector(integer(0))), load(place(square, {vector(integer(i * lanes))}))));
  }
  return result;
}

}  // namespace tw::cpu
