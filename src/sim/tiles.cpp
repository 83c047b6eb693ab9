#include "sim/tiles.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "sim/access.h"
#include "sim/faults.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::sim {
namespace {

/// A region's elements in row-major order.
using Values = std::vector<Element>;

/// A region, with the corner that one thread computed.
class Box {
 public:
  Box(const Turn& turn, int lane, size_t operand, const Region& region, bool must_be_inside)
      : turn_(turn), lane_(lane), access_(turn.command.places[operand]), window_(window_of(turn, access_, lane)) {
    for (size_t axis = 0; axis < region.extents.size(); ++axis) {
      const Dimension& dimension = access_.dimensions[axis];
      const int64_t corner = defined(dimension.index);
      const int64_t size = defined(dimension.extent);
      const int64_t stride = defined(dimension.stride);
      const int64_t extent = region.extents[axis];
      const int64_t end = std::min(size, defined(dimension.end));
      if (must_be_inside && (corner < 0 || corner > size - extent)) {
        fail(turn, lane,
             fmt::format("out of range: {} elements from {} along axis {} of '{}', which has {}", extent, corner, axis,
                         access_.buffer->name, size));
      }
      std::vector<int64_t> longer;
      longer.reserve(indices_.size() * extent);
      for (const int64_t outer : indices_) {
        for (int64_t i = 0; i < extent; ++i) {
          const bool exists = outer != kAbsent && corner >= -i && corner < end - i;
          longer.push_back(exists ? outer + (corner + i) * stride : kAbsent);
        }
      }
      indices_ = std::move(longer);
    }
    for (const int64_t index : indices_) {
      if (index != kAbsent) check_range(turn, access_, lane, window_, index, 1);
    }
  }

  [[nodiscard]] const Format& format() const { return access_.format; }
  [[nodiscard]] size_t size() const { return indices_.size(); }
  [[nodiscard]] bool exists(size_t position) const { return indices_[position] != kAbsent; }

  [[nodiscard]] Values read(Element fallback = {}) const {
    Values values(size(), fallback);
    for (size_t i = 0; i < size(); ++i) {
      if (exists(i)) values[i] = window_.memory.read(format(), indices_[i]);
    }
    return values;
  }

  void write(const Values& values) const {
    for (size_t i = 0; i < size(); ++i) {
      if (!exists(i)) continue;
      if (values[i].undefined != 0 && access_.buffer->scope == Scope::Global) {
        note_undefined_write(turn_, lane_, values[i].undefined, access_.buffer);
      }
      window_.memory.write(format(), indices_[i], values[i]);
    }
  }

 private:
  static constexpr int64_t kAbsent = -1;

  [[nodiscard]] int64_t defined(Slot slot) const {
    const Element value = turn_.warp[slot].get(lane_);
    if (value.undefined != 0) {
      fail_undefined(turn_, lane_, value.undefined, fmt::format("an index of '{}'", access_.buffer->name));
    }
    return static_cast<int64_t>(value.bits);
  }

  const Turn& turn_;
  int lane_;
  const Access& access_;
  Window window_;
  std::vector<int64_t> indices_{0};
};

/// A running reduction. Floats are summed in double precision, so the result favours no order of summation.
class Total {
 public:
  Total(const Combiner& combiner, const Format& format)
      : combiner_(combiner), format_(format), identity_{format.wrap(combiner.identity(format.dtype)->bits), 0} {}

  void restart() {
    value_ = identity_;
    sum_ = 0;
  }

  void join(Element element) {
    if (sums_floats()) {
      sum_ += to_double(format_, element.bits);
      value_.undefined = std::max(value_.undefined, element.undefined);
    } else if (format_.dtype == DType::Bool && info(combiner_.op).operands == Operands::Numbers) {
      value_ = combine(combiner_.op == Op::Min ? Op::BitAnd : Op::BitOr, format_, value_, element);
    } else {
      Element joined = combine(combiner_.op, format_, value_, element);
      for (const uint64_t bits : {element.bits, value_.bits}) {
        if (combiner_.propagate_nan && !format_.whole && std::isnan(to_double(format_, bits))) joined.bits = bits;
      }
      value_ = joined;
    }
  }

  void join_source(const Format& from, Element element) {
    element = convert(from, format_, element);
    if (combiner_.magnitudes && (!format_.whole || format_.sign != 0)) {
      const Scalar value = format_.scalar(element.bits);
      element.bits = format_.wrap(evaluate(Op::Abs, format_.dtype, {&value, 1}).bits);
    }
    join(element);
  }

  [[nodiscard]] Element value() const {
    return sums_floats() ? Element{from_double(format_, sum_), value_.undefined} : value_;
  }

 private:
  [[nodiscard]] bool sums_floats() const { return combiner_.op == Op::Add && !format_.whole; }

  const Combiner& combiner_;
  const Format& format_;
  Element identity_;
  Element value_;
  double sum_ = 0;
};

/// The lines of a row-major box along one axis.
struct Lines {
  Lines(const std::vector<int64_t>& extents, int axis)
      : length(extents[axis]), step(product({extents.begin() + axis + 1, extents.end()})) {}
  [[nodiscard]] int64_t position(int64_t line, int64_t i) const {
    return (line / step * length + i) * step + line % step;
  }

  int64_t length;
  int64_t step;
};

/// One operand of a product, with K contiguous.
template <class Number>
struct TileFactor {
  TileFactor(const Box& box, int64_t lines, int64_t depth, bool k_first) : values(lines * depth), undefined(lines) {
    const Values elements = box.read();
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t k = 0; k < depth; ++k) {
        const Element element = elements[k_first ? k * lines + line : line * depth + k];
        if constexpr (std::is_integral_v<Number>) {
          values[line * depth + k] = element.bits;
        } else {
          values[line * depth + k] = to_factor(box.format(), element.bits);
        }
        if (element.undefined != 0) undefined[line] = element.undefined;
      }
    }
  }

  /// Moves the kept elements of a sparse A to their places among zeros.
  void spread(const Gemm& gemm, const Box& metadata) {
    const Values words = metadata.read();
    const int64_t group = gemm.sparse_group();
    const int64_t span = gemm.metadata_span();
    const std::vector<Number> kept = std::exchange(values, std::vector<Number>(2 * values.size()));
    for (int64_t line = 0; line < gemm.m(); ++line) {
      for (int64_t k = 0; k < gemm.k(); k += group) {
        const Element word = words[gemm.transpose_metadata ? k / span * gemm.m() + line : (line * gemm.k() + k) / span];
        const int64_t first = line * gemm.k() + k;
        for (int64_t i = 0; i < group / 2; ++i) {
          const auto position = static_cast<int64_t>(word.bits >> (k % span / group * 4 + 2 * i) & 3);
          values[first + position * group / 4] = kept[first / 2 + i];
        }
        undefined[line] = std::max(undefined[line], word.undefined);
      }
    }
  }

  std::vector<Number> values;
  std::vector<Origin> undefined;
};

class TileOperation {
 public:
  TileOperation(const Turn& turn, int lane) : turn_(turn), lane_(lane) {}

  void operator()(const Copy& copy) const {
    const Box source(turn_, lane_, 0, copy.source, false);
    const Box destination(turn_, lane_, 1, copy.destination, false);
    Values values = source.read(operand());
    for (Element& value : values) value = convert(source.format(), destination.format(), value);
    destination.write(values);
  }

  void operator()(const Fill& fill) const {
    const Box destination(turn_, lane_, 0, fill.destination, false);
    destination.write(Values(destination.size(), operand()));
  }

  void operator()(const Gemm& gemm) const {
    if (is_float(gemm.a.buffer->dtype) || is_float(gemm.b.buffer->dtype) || is_float(gemm.c.buffer->dtype)) {
      multiply<double>(gemm);
    } else {
      multiply<uint64_t>(gemm);
    }
  }

  void operator()(const Reduce& reduce) const {
    const Box source(turn_, lane_, 0, reduce.source, true);
    const Box destination(turn_, lane_, 1, reduce.destination, true);
    const Lines lines(reduce.source.extents, reduce.axis);
    const Values values = source.read();
    Values results = destination.read();
    Total total(reduce.combiner, destination.format());
    for (int64_t line = 0; line < std::ssize(results); ++line) {
      total.restart();
      for (int64_t i = 0; i < lines.length; ++i) {
        const int64_t position = lines.position(line, i);
        if (source.exists(position)) total.join_source(source.format(), values[position]);
      }
      if (!reduce.clear) total.join(results[line]);
      results[line] = total.value();
    }
    destination.write(results);
  }

  void operator()(const Scan& scan) const {
    const Box source(turn_, lane_, 0, scan.source, true);
    const Box destination(turn_, lane_, 1, scan.destination, true);
    const Lines lines(scan.source.extents, scan.axis);
    Values values = source.read();
    Total total(scan.combiner, destination.format());
    for (int64_t line = 0; line * lines.length < std::ssize(values); ++line) {
      total.restart();
      for (int64_t i = 0; i < lines.length; ++i) {
        const int64_t position = lines.position(line, scan.reverse ? lines.length - 1 - i : i);
        if (source.exists(position)) total.join_source(source.format(), values[position]);
        values[position] = total.value();
      }
    }
    destination.write(values);
  }

  template <class Other>
  void operator()(const Other& /*unused*/) const {
    internal_error("not a tile operation");
  }

 private:
  [[nodiscard]] Element operand() const {
    return turn_.command.operands.empty() ? Element{} : turn_.warp[turn_.command.operands[0]].get(lane_);
  }

  template <class Number>
  void multiply(const Gemm& gemm) const {
    const int64_t depth = gemm.k();
    TileFactor<Number> a(Box(turn_, lane_, 0, gemm.a, true), gemm.m(), gemm.metadata ? depth / 2 : depth,
                         gemm.transpose_a);
    if (gemm.metadata) a.spread(gemm, Box(turn_, lane_, 3, *gemm.metadata, true));
    const TileFactor<Number> b(Box(turn_, lane_, 1, gemm.b, true), gemm.n(), depth, !gemm.transpose_b);
    const Box c(turn_, lane_, 2, gemm.c, true);
    const Element clear = operand();
    if (clear.undefined != 0) fail_undefined(turn_, lane_, clear.undefined, "a branch");
    Values sums = clear.bits != 0 ? Values(c.size()) : c.read();
    for (int64_t row = 0; row < gemm.m(); ++row) {
      for (int64_t column = 0; column < gemm.n(); ++column) {
        Element& sum = sums[row * gemm.n() + column];
        const auto first = a.values.begin() + row * depth;
        const Number dot = std::transform_reduce(first, first + depth, b.values.begin() + column * depth, Number{0});
        if constexpr (std::is_integral_v<Number>) {
          sum.bits = c.format().wrap(sum.bits + dot);
        } else {
          sum.bits = c.format().wrap(from_double(c.format(), to_double(c.format(), sum.bits) + dot));
        }
        sum.undefined = std::max({sum.undefined, a.undefined[row], b.undefined[column]});
      }
    }
    c.write(sums);
  }

  const Turn& turn_;
  int lane_;
};

/// What decides the effect of the lane's operation.
void gather_operands(const Turn& turn, int lane, std::vector<uint64_t>& key) {
  key.clear();
  for (const Slot slot : turn.command.operands) key.push_back(turn.warp[slot].bits[lane]);
  for (const Access& access : turn.command.places) {
    key.push_back(turn.warp[access.bound_address].bits[lane]);
    for (const Dimension& dimension : access.dimensions) {
      key.insert(key.end(), {turn.warp[dimension.index].bits[lane], turn.warp[dimension.end].bits[lane]});
    }
  }
  if (turn.command.places.back().buffer->scope == Scope::Local) key.push_back(turn.warp.thread(lane));
}

}  // namespace

void run_tile_operation(std::span<const Turn> turns) {
  std::set<std::vector<uint64_t>> done;
  std::vector<uint64_t> key;
  for (const Turn& turn : turns) {
    for_each_lane(turn.active, [&](int lane) {
      gather_operands(turn, lane, key);
      if (done.insert(key).second) std::visit(TileOperation(turn, lane), turn.command.stmt->kind);
    });
  }
}

}  // namespace tw::sim
