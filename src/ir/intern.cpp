#include "ir/intern.h"

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>
#include <utility>

#include "ir/buffer.h"

namespace tw {
namespace {

constexpr int kShardBits = 4;

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

void summarize(ExprNode& node) {
  const uint64_t kind =
      static_cast<uint64_t>(node.op) | static_cast<uint64_t>(node.dtype) << 8 | static_cast<uint64_t>(node.lanes) << 16;
  uint64_t hash = mix(mix(0, kind), node.bits);
  if (node.buffer) hash = mix(hash, node.buffer->id);
  if (node.op == Op::Extern) hash = mix(hash, std::hash<std::string>{}(node.name));
  uint64_t size = 1;
  node.reads_memory = node.op == Op::Load || node.op == Op::Extern;
  for (const Expr& arg : node.args) {
    hash = mix(hash, arg->hash);
    size += arg->size;
    node.reads_memory = node.reads_memory || arg->reads_memory;
  }
  node.hash = mix(hash, size);
  node.size = static_cast<uint32_t>(std::min<uint64_t>(size, std::numeric_limits<uint32_t>::max()));
}

bool same(const ExprNode& a, const ExprNode& b) {
  return a.hash == b.hash && a.op == b.op && a.dtype == b.dtype && a.lanes == b.lanes && a.bits == b.bits &&
         a.buffer == b.buffer && a.args == b.args && a.name == b.name;
}

/// A node that is its own entry in the table, so that making one allocates once. It leaves the table as it dies.
struct Entry : ExprNode, std::enable_shared_from_this<Entry> {
  explicit Entry(ExprNode&& node) : ExprNode(std::move(node)) {}
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry();

  Entry* next = nullptr;
};

class Shard {
 public:
  Expr find_or_insert(ExprNode&& node) {
    const std::lock_guard lock(mutex_);
    for (Entry* entry = bucket(node.hash); entry != nullptr; entry = entry->next) {
      if (!same(*entry, node)) continue;
      // This fails for an entry whose destructor is waiting for the lock.
      if (auto alive = entry->weak_from_this().lock()) return Expr(std::move(alive));
    }
    if (count_ >= buckets_.size()) grow();
    auto entry = std::make_shared<Entry>(std::move(node));
    link(entry.get());
    ++count_;
    return Expr(std::move(entry));
  }

  void erase(const Entry* entry) {
    const std::lock_guard lock(mutex_);
    Entry** link = &bucket(entry->hash);
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    --count_;
  }

 private:
  Entry*& bucket(uint64_t hash) { return buckets_[hash & (buckets_.size() - 1)]; }

  void link(Entry* entry) { entry->next = std::exchange(bucket(entry->hash), entry); }

  void grow() {
    for (Entry* entry : std::exchange(buckets_, std::vector<Entry*>(buckets_.size() * 2))) {
      while (entry != nullptr) link(std::exchange(entry, entry->next));
    }
  }

  std::mutex mutex_;
  std::vector<Entry*> buckets_ = std::vector<Entry*>(256);
  size_t count_ = 0;
};

Shard& shard_of(uint64_t hash) {
  // Never destroyed: expressions held by other statics, or by Python, outlive this file's.
  static auto* const shards = new std::array<Shard, size_t{1} << kShardBits>;
  return (*shards)[hash >> (64 - kShardBits)];
}

Entry::~Entry() { shard_of(hash).erase(this); }

}  // namespace

Expr intern(ExprNode&& node) {
  summarize(node);
  if (node.op == Op::Var) return Expr(std::make_shared<ExprNode>(std::move(node)));  // Its number makes it unique.
  Shard& shard = shard_of(node.hash);
  return shard.find_or_insert(std::move(node));
}

}  // namespace tw
