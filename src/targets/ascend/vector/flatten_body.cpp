#include <algorithm>
#include <map>

#include "analysis/effects.h"
#include "ir/walk.h"
#include "targets/ascend/vector/element_loop.h"

namespace tw::ascend {
namespace {

constexpr int64_t kMaxUnrolledSteps = 64;

bool has_term(const std::vector<Expr>& terms, const Expr& term) { return std::ranges::count(terms, term) != 0; }

/// `a` or `b`, with their common terms outside; and what decides between them once those hold.
std::pair<Expr, Expr> unite(const Expr& a, const Expr& b) {
  std::vector<Expr> first = conjuncts(a);
  std::vector<Expr> second = conjuncts(b);
  std::vector<Expr> common = first;
  std::erase_if(common, [&](const Expr& term) { return !has_term(second, term); });
  for (auto* terms : {&first, &second}) std::erase_if(*terms, [&](const Expr& term) { return has_term(common, term); });
  const Expr left = all_of(first);
  const Expr right = all_of(second);
  return {both(all_of(common), negation(left) == right ? boolean(true) : either(left, right)), right};
}

/// Runs the body on symbols: variables and local arrays become the expressions that they hold.
class BodyFlattener {
 public:
  BodyFlattener(const Function& function, const Stmt& parallel, const Facts& facts, Block& out)
      : function_(function), out_(out), written_(effects_of(parallel).writes) {
    const Parallel& source = *as<Parallel>(parallel);
    loop_.span = parallel->span;
    for (size_t d = 0; d < source.vars.size(); ++d) {
      const Var& var = source.vars[d];
      loop_.vars.push_back(var->dtype == DType::I32 ? var : make_var(var->name));
      values_[var] = cast(var->dtype, loop_.vars.back());
      Expr count = facts.simplify(cast(DType::I32, source.extents[d]));
      const int64_t most = std::min<int64_t>(facts.range(count).high, INT32_MAX);
      if (count->reads_memory) {
        const Var snapshot = make_var("count");
        out.push_back(make_stmt(Let{snapshot, count}, loop_.span));
        count = snapshot;
      }
      loop_.box.push_back({count, most});
    }
    inside_ = loop_.inside(facts);
    run(source.body);
  }

  std::vector<ElementLoop> finish() {
    phases_.push_back(loop_);
    // Only the values that a later phase loads need their tiles.
    BufferSet loaded;
    for (size_t p = phases_.size(); p-- > 0;) {
      std::erase_if(phases_[p].assignments, [&](const Assignment& assignment) {
        return carriers_.contains(assignment.place->buffer) && !loaded.contains(assignment.place->buffer);
      });
      phases_[p].visit_parts([&](const Expr& part) {
        if (part->op == Op::Load) loaded.insert(part->args[0]->buffer);
      });
    }
    for (ElementLoop& phase : phases_) complete_rows(phase);
    return phases_;
  }

 private:
  /// A phase that stores every other element of a row of global memory also stores those between, unchanged, if this
  /// loop is to store them anyway. The row is then one copy.
  void complete_rows(ElementLoop& phase) const {
    const auto is_neighbour = [&](const Expr& a, const Expr& b) {
      if (a->buffer != b->buffer || a->buffer->scope != Scope::Global || b->reads_memory) return false;
      std::vector<Expr> moved = indices_of(a);
      const std::optional<LinearIndex> last = linear_in(moved.back(), loop_.vars);
      const std::optional<int64_t> gap = as_int(inside_.simplify(moved.back() - indices_of(b).back()));
      moved.back() = indices_of(b).back();
      const auto skips = [&](int64_t step) { return step == 0 || step > std::abs(*gap); };
      return last && gap && std::ranges::all_of(last->steps, skips) && is_same(place(a->buffer, moved), b);
    };
    for (const ElementLoop& other : phases_) {
      for (size_t k = 0; &other != &phase && k < other.assignments.size(); ++k) {
        const Expr& element = other.assignments[k].place;
        const auto stores = [&](const Assignment& own) { return is_same(own.place, element); };
        const auto borders = [&](const Assignment& own) { return !own.atomic && is_neighbour(own.place, element); };
        if (other.assignments[k].atomic || std::ranges::any_of(phase.assignments, stores) ||
            std::ranges::none_of(phase.assignments, borders)) {
          continue;
        }
        phase.assignments.insert(phase.assignments.begin(), {element, load(element)});
      }
    }
  }

  void run(const Block& block) {
    for (const Stmt& stmt : block) {
      if (calls_extern(stmt)) throw NotVectorizable("it calls an extern function");
      bool stale = false;
      for_each_expr(stmt, [&](const Expr& expr) { stale = stale || loads_what_may_be_stored(expr); });
      if (stale) end_phase();
      run(stmt);
    }
  }

  void run(const Stmt& stmt) {
    const auto* allocation = as<Allocate>(stmt);
    const auto* atomic = as<Atomic>(stmt);
    if (const auto* let = as<Let>(stmt)) {
      values_[let->var] = evaluated(let->value);
    } else if (const auto* store = as<Store>(stmt)) {
      assign(store->place, store->value, std::nullopt);
    } else if (const auto* branch = as<If>(stmt)) {
      guards_.push_back(evaluated(branch->condition));
      run(branch->then);
      guards_.back() = negation(guards_.back());
      run(branch->otherwise);
      guards_.pop_back();
    } else if (const auto* serial = as<For>(stmt)) {
      unroll(*serial);
    } else if (allocation != nullptr && allocation->buffer->scope == Scope::Local) {
      locals_[allocation->buffer].clear();
    } else if (atomic != nullptr && !atomic->previous && atomic->order == MemoryOrder::Relaxed) {
      assign(atomic->place, atomic->value, atomic->op);
    } else {
      throw NotVectorizable("its body holds more than assignments, branches and short loops");
    }
  }

  void unroll(const For& serial) {
    const std::optional<int64_t> begin = as_int(inside_.simplify(evaluated(serial.begin)));
    const std::optional<int64_t> end = as_int(inside_.simplify(evaluated(serial.end)));
    if (!begin || !end || *end - *begin > kMaxUnrolledSteps) {
      throw NotVectorizable("it holds a serial loop that is long or of unknown length, beside other statements");
    }
    for (int64_t step = *begin; step < *end; ++step) {
      values_[serial.var] = integer(step, serial.var->dtype);
      run(serial.body);
    }
  }

  void assign(const Expr& target, const Expr& source, std::optional<Op> atomic) {
    const Expr element = evaluated(target);
    const Expr mask = both(all_of(guards_), mask_of(element));
    Expr value = evaluated(source);
    if (!is_true(mask)) value = with_checked_loads(value, inside_);
    if (element->buffer->scope == Scope::Local) {
      if (atomic) throw NotVectorizable("it updates a variable atomically");
      Expr& held = local_at(element);
      held = held ? select(mask, value, held) : value;
      return;
    }
    for (auto earlier = loop_.assignments.rbegin(); earlier != loop_.assignments.rend() && !atomic; ++earlier) {
      if (!earlier->atomic && is_same(earlier->place, element)) {
        const auto [united, chooses_new] = unite(mask_of(earlier->place), mask);
        *earlier = {with_mask(element, united), select(chooses_new, value, earlier->value)};
        return;
      }
      if (may_coincide(earlier->place, element)) break;
    }
    loop_.assignments.push_back({with_mask(element, mask), value, atomic});
  }

  Expr& local_at(const Expr& element) {
    const auto array = locals_.find(element->buffer);
    if (array == locals_.end()) throw NotVectorizable("it assigns a variable from outside the loop");
    std::vector<int64_t> key;
    for (const Expr& index : indices_of(element)) {
      const std::optional<int64_t> known = as_int(inside_.simplify(index));
      if (!known) throw NotVectorizable("it indexes a local array by a run-time value");
      key.push_back(*known);
    }
    return array->second[key];
  }

  [[nodiscard]] bool is_same(const Expr& a, const Expr& b) const {
    return a->buffer == b->buffer && inside_.simplify(with_mask(a, {})) == inside_.simplify(with_mask(b, {}));
  }

  /// Whether the two may be one element at one point of the loop.
  [[nodiscard]] bool may_coincide(const Expr& a, const Expr& b) const {
    if (!may_alias(function_, a->buffer, b->buffer)) return false;
    if (a->buffer != b->buffer) return true;
    for (size_t d = 0; d + 1 < a->args.size(); ++d) {
      if (inside_.proves(ne(a->args[d], b->args[d]))) return false;
    }
    return true;
  }

  /// It stood in the other arm of a branch that is open.
  [[nodiscard]] bool is_excluded(const Assignment& assignment) const {
    const std::vector<Expr> terms = conjuncts(mask_of(assignment.place));
    return std::ranges::any_of(guards_, [&](const Expr& guard) {
      return std::ranges::all_of(conjuncts(negation(guard)), [&](const Expr& term) { return has_term(terms, term); });
    });
  }

  [[nodiscard]] bool loads_what_may_be_stored(const Expr& expr) {
    return any_of(expr, [&](const Expr& part) {
      if (part->op != Op::Load || part->args[0]->buffer->scope == Scope::Local) return false;
      const Expr element = evaluated(part->args[0]);
      return std::ranges::any_of(loop_.assignments, [&](const Assignment& stored) {
        return !is_excluded(stored) && may_coincide(stored.place, element) &&
               (stored.atomic || !is_same(stored.place, element));
      });
    });
  }

  /// Not `rewrite`, which would take a node that folds to a variable's earlier load for a new load.
  Expr resolved(const Expr& expr, Substitution& done) {
    if (expr->op == Op::Var) return values_.contains(expr) ? values_.at(expr) : expr;
    if (expr->args.empty()) return expr;
    if (const auto found = done.find(expr); found != done.end()) return found->second;
    std::vector<Expr> args;
    args.reserve(expr->args.size());
    for (const Expr& arg : expr->args) args.push_back(resolved(arg, done));
    const bool loads = expr->op == Op::Load && !is_false(mask_of(args[0]));
    const Expr result = with_args(expr, std::move(args));
    return done[expr] = loads ? loaded(result) : result;
  }

  Expr evaluated(const Expr& expr) {
    Substitution done;
    const Expr known = resolved(expr, done);
    return guards_.empty() ? with_eager_choices(known, inside_) : with_checked_loads(known, inside_);
  }

  Expr loaded(const Expr& original) {
    const Expr& element = original->args[0];
    if (locals_.contains(root(element->buffer))) {
      const Expr& held = local_at(element);
      return select(mask_of(element), held ? held : constant({original->dtype, 0}), original->args[1]);
    }
    Expr value = original;
    for (const Assignment& stored : loop_.assignments) {
      if (stored.atomic || is_excluded(stored) || !is_same(stored.place, element)) continue;
      std::vector<Expr> terms = conjuncts(mask_of(stored.place));
      std::erase_if(terms, [&](const Expr& term) { return has_term(conjuncts(all_of(guards_)), term); });
      value = select(both(all_of(terms), mask_of(element)), stored.value, value);
    }
    return value;
  }

  /// Starts another loop. What has been loaded so far reaches it through tiles.
  void end_phase() {
    const auto carry = [&](Expr& held) {
      if (!held) return;
      const auto is_written = [&](const Buffer& buffer) { return may_alias(function_, buffer, written_); };
      if (std::ranges::none_of(effects_of(held).reads, is_written)) return;
      const DType stored = held->dtype == DType::Bool ? DType::F16 : held->dtype;
      const Expr element = loop_.new_tile("carried", stored, out_);
      carriers_.insert(element->buffer);
      loop_.assignments.push_back({element, cast(stored, held)});
      held = cast(held->dtype, load(element));
    };
    std::map<uint64_t, Expr*> in_order;
    for (auto& entry : values_) in_order[entry.first->bits] = &entry.second;
    for (auto& entry : in_order) carry(*entry.second);
    for (Expr& guard : guards_) carry(guard);
    for (auto& array : locals_) {
      for (auto& entry : array.second) carry(entry.second);
    }
    phases_.push_back(loop_);
    loop_.assignments.clear();
  }

  const Function& function_;
  Block& out_;
  BufferSet written_;
  Facts inside_;
  ElementLoop loop_;
  std::vector<ElementLoop> phases_;
  BufferSet carriers_;
  Substitution values_;
  std::vector<Expr> guards_;
  std::map<Buffer, std::map<std::vector<int64_t>, Expr>, ByCreation> locals_;
};

}  // namespace

std::vector<ElementLoop> flatten_body(const Function& function, const Stmt& parallel, const Facts& facts, Block& out) {
  return BodyFlattener(function, parallel, facts, out).finish();
}

}  // namespace tw::ascend
