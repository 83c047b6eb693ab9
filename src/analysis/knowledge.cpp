#include "analysis/knowledge.h"

#include <algorithm>
#include <array>
#include <bit>

namespace tw {

Values Values::wrapped(DType dtype) const {
  const bool fits = fit(dtype);
  Values result = fits ? *this : of_type(dtype);
  if (!fits || multiple > std::min<Wide>(wide::highest(dtype), INT64_MAX)) {
    // Wrapping subtracts a multiple of a power of two, which spoils every other divisor.
    result.multiple = wide::gcd(multiple, wide::power_of_two(bits(dtype) - 2));
  }
  return result.intersect(result);
}

Values Values::intersect(const Values& other) const {
  if (multiple == 0 || other.multiple == 0) return exactly(0);
  Values result{std::max(low, other.low), std::min(high, other.high), std::max(multiple, other.multiple)};
  if (result.multiple > 1) {
    const Wide common = multiple / wide::gcd(multiple, other.multiple) * other.multiple;
    if (common <= std::min<Wide>(std::max(-result.low - 1, result.high), INT64_MAX)) result.multiple = common;
    result.low += wide::floor_mod(-result.low, result.multiple);
    result.high -= wide::floor_mod(result.high, result.multiple);
  }
  if (result.low == 0 && result.high == 0) return exactly(0);
  return result.low <= result.high ? result : *this;
}

Values Values::unite(const Values& other) const {
  return {std::min(low, other.low), std::max(high, other.high), wide::gcd(multiple, other.multiple)};
}

struct Knowledge::Node {
  Expr key;
  std::shared_ptr<const Record> record;
  std::array<Tree, 2> children;
};

const Record* Knowledge::find(const Expr& key) const {
  uint64_t path = key->hash;
  for (const Node* node = root_.get(); node != nullptr; path = std::rotr(path, 1)) {
    if (node->key == key) return node->record.get();
    node = node->children[path & 1].get();
  }
  return nullptr;
}

void Knowledge::set(const Expr& key, Record record) {
  root_ = inserted(root_, key->hash, key, std::make_shared<const Record>(std::move(record)));
}

Knowledge::Tree Knowledge::inserted(const Tree& tree, uint64_t path, const Expr& key,
                                    std::shared_ptr<const Record> record) {
  Node node = tree ? *tree : Node{key, nullptr, {}};
  if (node.key == key) {
    node.record = std::move(record);
  } else {
    node.children[path & 1] = inserted(node.children[path & 1], std::rotr(path, 1), key, std::move(record));
  }
  return std::make_shared<const Node>(std::move(node));
}

}  // namespace tw
