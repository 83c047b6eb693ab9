#include <algorithm>
#include <bit>

#include "support/arithmetic.h"
#include "support/error.h"
#include "targets/ascend/vector/accesses.h"
#include "targets/ascend/vector/temporaries.h"

namespace tw::ascend {
namespace {

using StepKind = VectorStep::Kind;

constexpr size_t kNever = SIZE_MAX;
/// The most repeats of `Brcb` after which its source is on a block boundary again.
constexpr int64_t kSpreadRepeats = 254;

bool is_same_lanes(const Lanes& a, const Lanes& b) { return a.start == b.start && a.strides == b.strides; }

bool may_overlap(const Region& a, const Region& b, const Facts& facts) {
  if (root(a.buffer) != root(b.buffer)) return false;
  for (size_t k = 0; a.buffer == b.buffer && k < a.corner.size(); ++k) {
    if (facts.proves(le(a.corner[k] + a.extents[k], b.corner[k])) ||
        facts.proves(le(b.corner[k] + b.extents[k], a.corner[k]))) {
      return false;
    }
  }
  return true;
}

class StepScheduler {
 public:
  StepScheduler(std::vector<VectorStep> steps, const ElementLoop& loop, const Facts& facts)
      : steps_(std::move(steps)), loop_(loop), facts_(facts), homes_(steps_.size()) {}

  VectorCode run(bool makes_tables) {
    find_uses();
    fuse_products();
    find_uses();
    int64_t granule = 1;
    for (const VectorStep& step : steps_) {
      if (step.dtype != DType::Bool) granule = std::max(granule, block_elements(step.dtype));
    }
    Box largest;
    for (const Extent& extent : loop_.box) largest.push_back(Extent::of(extent.most));
    VectorCode code;
    Temporaries for_tables(largest, granule, "table", loop_.span, code.tables);
    Temporaries for_body(loop_.box, granule, "temporary", loop_.span, code.body);
    for (size_t s = 0; s < steps_.size(); ++s) {
      const VectorStep& step = steps_[s];
      // The bits of a stored mask pair up with the elements of temporaries, so neither may have gaps.
      const bool is_stored_mask = step.dtype == DType::Bool && step.lanes.start;
      if (is_stored_mask && !for_body.is_flat(step.lanes, step.dimensions)) throw NeedsSingleRows();
      if (step.kind == StepKind::Store) aim_at_destination(s, for_body);
    }
    if (makes_tables) find_tables();
    for (const bool tables : {true, false}) {
      out_ = tables ? &code.tables : &code.body;
      temporaries_ = tables ? &for_tables : &for_body;
      for (size_t s = 0; s < steps_.size(); ++s) {
        if (is_live(s) && homes_[s].is_table == tables) emit(s);
      }
    }
    code.bytes = for_tables.allocated_bytes() + for_body.allocated_bytes();
    return code;
  }

 private:
  struct Home {
    /// Null until it is known.
    Lanes lanes;
    /// The temporary that holds it, if any.
    Buffer temporary;
    int uses = 0;
    size_t last_use = 0;
    bool is_table = false;
  };

  [[nodiscard]] bool is_live(size_t s) const { return homes_[s].uses > 0 || steps_[s].kind == StepKind::Store; }

  void find_uses() {
    homes_.assign(steps_.size(), {});
    for (size_t s = steps_.size(); s-- > 0;) {
      if (!is_live(s)) continue;
      for (const StepValue& input : steps_[s].inputs) {
        ++homes_[input.step].uses;
        homes_[input.step].last_use = std::max(homes_[input.step].last_use, s);
      }
    }
  }

  /// Whether the sum `s` can be formed where its term `term` is.
  [[nodiscard]] bool can_accumulate(size_t s, size_t term) const {
    const VectorStep& old = steps_[term];
    if (old.dimensions != steps_[s].dimensions || old.is_spread || homes_[term].last_use != s) return false;
    const VectorStep& user = steps_[homes_[s].last_use];
    return old.kind != StepKind::Tile || (user.kind == StepKind::Store && is_same_lanes(user.lanes, old.lanes));
  }

  void fuse_products() {
    for (size_t s = 0; s < steps_.size(); ++s) {
      VectorStep& sum = steps_[s];
      for (size_t side = 0; side < 2 && sum.function == "Add" && is_float(sum.dtype); ++side) {
        const StepValue term = sum.inputs[side];
        const StepValue other = sum.inputs[1 - side];
        const VectorStep& product = steps_[other.step];
        if ((product.function != "Mul" && product.function != "Muls") || homes_[other.step].uses != 1 ||
            product.dimensions != sum.dimensions || product.dtype != sum.dtype || !can_accumulate(s, term.step)) {
          continue;
        }
        sum.function = product.function == "Mul" ? "MulAddDst" : "Axpy";
        sum.inputs = product.inputs;
        sum.inputs.push_back(term);
        sum.options = product.options;
        sum.accumulates = true;
      }
    }
  }

  [[nodiscard]] bool reads_tile(size_t s, const Region& region, const Lanes* allowed) const {
    const VectorStep& step = steps_[s];
    if (step.kind == StepKind::Gather && root(step.lanes.region.buffer) == root(region.buffer)) return true;
    return std::ranges::any_of(step.inputs, [&](const StepValue& input) {
      const VectorStep& source = steps_[input.step];
      return source.kind == StepKind::Tile && may_overlap(source.lanes.region, region, facts_) &&
             (allowed == nullptr || !is_same_lanes(source.lanes, *allowed));
    });
  }

  /// A comparison writes the bits of whole repeats, whatever its count.
  [[nodiscard]] bool compares_whole_repeats(const VectorStep& step, const Temporaries& temporaries) const {
    return step.kind == StepKind::Compare && facts_.divides(kRepeatBytes / bytes(step.inputs[0].dtype),
                                                            temporaries.layout_of(step.dimensions).flat.count);
  }

  /// Lets the step that computes a stored value write it there, if no later step needs what it would overwrite.
  void aim_at_destination(size_t store, const Temporaries& temporaries) {
    const Lanes& target = steps_[store].lanes;
    const size_t s = steps_[store].inputs[0].step;
    const VectorStep& step = steps_[s];
    if (homes_[s].lanes.start || step.kind == StepKind::Count) return;
    if (step.kind == StepKind::Select && !temporaries.is_flat(target, step.dimensions)) return;
    if (step.dtype == DType::Bool && !compares_whole_repeats(step, temporaries)) return;
    bool is_safe = !reads_tile(s, target.region, &target);
    if (step.accumulates) {
      const VectorStep& term = steps_[step.inputs.back().step];
      is_safe = is_safe && term.kind == StepKind::Tile && is_same_lanes(term.lanes, target);
    }
    for (size_t later = s + 1; later < steps_.size() && is_safe; ++later) {
      const bool stores = steps_[later].kind == StepKind::Store && later != store;
      is_safe = !is_live(later) || (!reads_tile(later, target.region, nullptr) &&
                                    !(stores && may_overlap(steps_[later].lanes.region, target.region, facts_)));
    }
    if (is_safe) homes_[s].lanes = step.dtype == DType::Bool ? target : target.as_type(step.dtype);
  }

  void find_tables() {
    const auto is_constant = [](const PipeArgument& option) {
      return std::ranges::all_of(option.values, [](const Expr& scalar) { return scalar->op == Op::Const; });
    };
    for (size_t s = 0; s < steps_.size(); ++s) {
      const VectorStep& step = steps_[s];
      homes_[s].is_table =
          !step.lanes.start && !homes_[s].lanes.start && std::ranges::all_of(step.options, is_constant) &&
          std::ranges::all_of(step.inputs, [&](const StepValue& in) { return homes_[in.step].is_table; });
    }
    for (size_t s = 0; s < steps_.size(); ++s) {
      if (homes_[s].is_table || !is_live(s)) continue;
      for (const StepValue& input : steps_[s].inputs) {
        if (homes_[input.step].is_table) homes_[input.step].last_use = kNever;
      }
    }
  }

  [[nodiscard]] static Lanes over(Lanes lanes, Dimensions dimensions) {
    for (size_t d = lanes.strides.size(); d-- > 0;) {
      if ((dimensions >> d & 1) == 0) lanes.strides.erase(lanes.strides.begin() + d);
    }
    if (lanes.strides.empty()) lanes.strides = {1};
    return lanes;
  }

  [[nodiscard]] Lanes lanes_of(const StepValue& input) const {
    return homes_[input.step].lanes.as_type(input.dtype == DType::Bool ? DType::U8 : input.dtype);
  }

  /// The input as a temporary over `dimensions` would hold it, readable up to a multiple of `unit`.
  Lanes flat_input(const StepValue& input, Dimensions dimensions, int64_t unit) {
    const VectorStep& source = steps_[input.step];
    Lanes lanes = lanes_of(input);
    const bool is_whole = temporaries_->is_flat(lanes, dimensions) &&
                          facts_.divides(unit, temporaries_->layout_of(dimensions).flat.count);
    if (source.dimensions == dimensions && !source.is_spread && (homes_[input.step].temporary || is_whole))
      return lanes;
    if (unit == kSpreadElements && source.kind == StepKind::Tile && std::has_single_bit(dimensions)) {
      // The rest of a row's last block belongs to its tile.
      size_t row = lanes.region.extents.size() - 1;
      while (row > 0 && lanes.region.extents[row] == 1) --row;
      lanes.region.extents[row] = round_up(lanes.region.extents[row], unit);
      return lanes;
    }
    Lanes copy = temporaries_->take(input.dtype, dimensions);
    move(copy, lanes, dimensions);
    if (source.kind == StepKind::Tile && source.dimensions == dimensions) {
      // Later steps read the copy too.
      homes_[input.step].lanes = copy;
      homes_[input.step].temporary = copy.region.buffer;
    } else {
      borrowed_.push_back(copy.region.buffer);
    }
    return copy;
  }

  /// Runs the instruction on the same bytes as `type`.
  void issue_as(DType type, VectorInstruction instruction, Box box) {
    const int64_t ratio = bits(instruction.destination.dtype()) / bits(type);
    box.back() = {box.back().count * ratio, box.back().most * ratio};
    instruction.destination = instruction.destination.as_type(type);
    for (Lanes& source : instruction.sources) source = source.as_type(type);
    append(*out_, issue(instruction, box, loop_.span));
  }

  void move(const Lanes& target, const Lanes& source, Dimensions dimensions) {
    if (is_same_lanes(target.as_type(source.dtype()), source)) return;
    const Lanes to = over(target, dimensions);
    const Lanes from = over(source, dimensions);
    const Box box = temporaries_->box_of(dimensions);
    if (bits(source.dtype()) != 8) {
      const DType type = bits(source.dtype()) == 16 ? DType::I16 : DType::I32;
      issue_as(type, {"Adds", to, {from}, {value(integer(0, type))}}, box);
      return;
    }
    const Lanes wide = temporaries_->take(DType::F16, dimensions);
    move_bytes(to.as_type(from.dtype()), over(wide, dimensions), from, box);
    temporaries_->release(wide.region.buffer);
  }

  /// No instruction moves single bytes but a conversion.
  void move_bytes(const Lanes& to, const Lanes& halves, const Lanes& from, const Box& box) {
    append(*out_, issue({"Cast", halves, {from}, {named("RoundMode::CAST_NONE")}}, box, loop_.span));
    append(*out_, issue({"Cast", to, {halves}, {named("RoundMode::CAST_NONE")}}, box, loop_.span));
  }

  void move_mask(const Lanes& target, const Lanes& source, Dimensions dimensions) {
    if (target.start == source.start) return;
    const auto as_run = [](const Lanes& lanes) { return Lanes{lanes.start, {1}, lanes.region}; };
    const Extent points = temporaries_->layout_of(dimensions).flat;
    const Lanes wide = temporaries_->take(DType::F16, dimensions);
    move_bytes(as_run(target), as_run(wide), as_run(source), {Extent{points.count / 8, points.most / 8}});
    temporaries_->release(wide.region.buffer);
  }

  /// Takes over the temporary of an input that dies here, if the instruction can work in place; else finds another.
  void house(size_t s) {
    const VectorStep& step = steps_[s];
    Home& home = homes_[s];
    if (home.lanes.start) return;
    const bool in_place = step.kind == StepKind::Map || step.kind == StepKind::Select || step.kind == StepKind::Logic;
    for (size_t k = step.accumulates ? step.inputs.size() - 1 : 0; in_place && k < step.inputs.size(); ++k) {
      const VectorStep& source = steps_[step.inputs[k].step];
      Home& old = homes_[step.inputs[k].step];
      const bool is_alike = bits(source.dtype) == bits(step.dtype) && source.dimensions == step.dimensions &&
                            (source.dtype == DType::Bool) == (step.dtype == DType::Bool) && !source.is_spread;
      if (!old.temporary || old.last_use != s || !is_alike) continue;
      home.lanes = step.dtype == DType::Bool ? old.lanes : old.lanes.as_type(step.dtype);
      home.temporary = old.temporary;
      return;
    }
    home.lanes = temporaries_->take(step.dtype, step.dimensions, step.is_spread);
    home.temporary = home.lanes.region.buffer;
  }

  void emit(size_t s) {
    const VectorStep& step = steps_[s];
    if (step.kind == StepKind::Tile) {
      homes_[s].lanes = step.lanes;
      return;
    }
    if (step.kind != StepKind::Store) {
      house(s);
      emit_calls(s);
    } else if (step.dtype == DType::Bool) {
      move_mask(step.lanes, lanes_of(step.inputs[0]), step.dimensions);
    } else {
      move(step.lanes, lanes_of(step.inputs[0]), step.dimensions);
    }
    for (const StepValue& input : step.inputs) {
      Home& old = homes_[input.step];
      if (old.last_use != s) continue;
      if (old.temporary && old.temporary != homes_[s].temporary) temporaries_->release(old.temporary);
      old.temporary = nullptr;
    }
    for (; !borrowed_.empty(); borrowed_.pop_back()) temporaries_->release(borrowed_.back());
  }

  [[nodiscard]] Stmt call(std::string function, const std::vector<Lanes>& tensors,
                          const std::vector<PipeArgument>& rest) const {
    return vector_call(std::move(function), tensors, rest, loop_.span);
  }

  void emit_calls(size_t s) {
    const VectorStep& step = steps_[s];
    const Dimensions dimensions = step.dimensions;
    const Lanes& result = homes_[s].lanes;
    const Expr count = temporaries_->layout_of(dimensions).flat.count;
    std::vector<Lanes> tensors = {result};
    std::vector<PipeArgument> rest = step.options;
    switch (step.kind) {
      case StepKind::Map:
        return emit_map(s);
      case StepKind::Move:
        return move(result, lanes_of(step.inputs[0]), dimensions);
      case StepKind::Spread:
        return emit_spread(result, flat_input(step.inputs[0], dimensions, kSpreadElements), dimensions);
      case StepKind::Count:
        return emit_count(result, temporaries_->layout_of(dimensions).flat.most);
      case StepKind::Gather:
        return append(*out_, for_each_run({over(result, dimensions), over(lanes_of(step.inputs[0]), dimensions)},
                                          temporaries_->box_of(dimensions), loop_.span,
                                          [&](const std::vector<Lanes>& run, const Expr& length) {
                                            return call("Gather", {run[0], step.lanes, run[1]},
                                                        {rest[0], value(length)});
                                          }));
      case StepKind::Compare: {
        const int64_t repeat = kRepeatBytes / bytes(step.inputs[0].dtype);
        tensors = {result.as_type(DType::U8)};
        for (const StepValue& input : step.inputs) tensors.push_back(flat_input(input, dimensions, repeat));
        rest.push_back(value(ceil_div(count, repeat) * repeat));
        return out_->push_back(call(step.function, tensors, rest));
      }
      case StepKind::Logic:
        for (const StepValue& input : step.inputs) {
          if (!homes_[input.step].temporary) throw NotVectorizable("it combines the bits of a stored mask");
          tensors.push_back(homes_[input.step].lanes);
        }
        rest.push_back(value(ceil_div(count, 16)));
        return out_->push_back(call(step.function, tensors, rest));
      default:
        tensors.push_back(lanes_of(step.inputs[0]));
        for (size_t k = 1; k < step.inputs.size(); ++k) tensors.push_back(flat_input(step.inputs[k], dimensions, 1));
        rest.push_back(named(rest.empty() ? "SELMODE::VSEL_TENSOR_TENSOR_MODE" : "SELMODE::VSEL_TENSOR_SCALAR_MODE"));
        rest.push_back(value(count));
        return out_->push_back(call("Select", tensors, rest));
    }
  }

  void emit_map(size_t s) {
    const VectorStep& step = steps_[s];
    const Lanes& result = homes_[s].lanes;
    VectorInstruction instruction{step.function, over(result, step.dimensions), {}, step.options, step.accumulates};
    bool owns_padding = homes_[s].temporary != nullptr;
    for (const StepValue& input : step.inputs) {
      instruction.sources.push_back(over(lanes_of(input), step.dimensions));
      owns_padding = owns_padding && homes_[input.step].temporary;
    }
    if (step.accumulates) {
      move(result, lanes_of(step.inputs.back()), step.dimensions);
      instruction.sources.pop_back();
    }
    Box box = temporaries_->box_of(step.dimensions);
    if (step.is_spread) box = {Extent::of(block_elements(step.dtype))};
    // With their padding, the rows of temporaries are one run.
    if (owns_padding && !step.is_spread) box = temporaries_->padded_box_of(step.dimensions);
    if (step.function == "And" || step.function == "Or" || step.function == "Not") {
      issue_as(DType::U16, instruction, box);
    } else {
      append(*out_, issue(instruction, box, loop_.span));
    }
  }

  /// Not by `CreateVecIndex`, which stores through the scalar pipe and raises a flag of its own, unseen by our flags.
  void emit_count(const Lanes& result, int64_t length) {
    const int64_t block = block_elements(result.dtype());
    const Var lane = make_var("lane");
    const Stmt store = make_stmt(Store{result.advanced(lane).start, cast(result.dtype(), lane)}, loop_.span);
    out_->push_back(make_stmt(For{lane, integer(0), integer(block), {store}}, loop_.span));
    for (int64_t done = block; done < length; done *= 2) {
      out_->push_back(call("Adds", {result.advanced(integer(done)), result},
                           {value(cast(result.dtype(), integer(done))), value(std::min(done, length - done))}));
    }
  }

  void emit_spread(const Lanes& result, const Lanes& source, Dimensions dimensions) {
    const Extent flat = temporaries_->layout_of(dimensions).flat;
    const Expr repeats = ceil_div(flat.count, kSpreadElements);
    const PipeArgument strides = structure("BrcbRepeatParams", {integer(1), integer(kSpreadElements)});
    for (int64_t first = 0; first * kSpreadElements < flat.most; first += kSpreadRepeats) {
      const Expr skipped = integer(first * kSpreadElements);
      const Stmt spread =
          call("Brcb", {result.advanced(skipped * block_elements(result.dtype())), source.advanced(skipped)},
               {value(facts_.simplify(minimum(repeats - first, kSpreadRepeats))), strides});
      out_->push_back(first == 0 ? spread : when(lt(first, repeats), {spread}, loop_.span));
    }
  }

  std::vector<VectorStep> steps_;
  const ElementLoop& loop_;
  const Facts& facts_;
  std::vector<Home> homes_;
  Block* out_ = nullptr;
  Temporaries* temporaries_ = nullptr;
  /// The copies that the current step reads.
  std::vector<Buffer> borrowed_;
};

}  // namespace

VectorCode schedule_steps(std::vector<VectorStep> steps, const ElementLoop& loop, const Facts& facts,
                          bool makes_tables) {
  return StepScheduler(std::move(steps), loop, facts).run(makes_tables);
}

}  // namespace tw::ascend
