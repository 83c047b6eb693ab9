#include "graph/fusion.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "graph/operators.h"
#include "ir/scalar.h"
#include "ops/elementwise.h"
#include "ops/stages.h"

namespace tw::graph {
namespace {

/// This bounds the time that one group takes to compile.
constexpr size_t kMostMembers = 48;

bool is_scalar_constant(const Value& node) { return node->data && node->data->shape.empty(); }

uint64_t bits_of(const te::Array& scalar) {
  uint64_t raw = 0;
  std::memcpy(&raw, scalar.memory.get(), scalar.size_in_bytes());
  return raw;
}

bool can_join(const Group& group, const Node& node) {
  if (group.members.size() >= kMostMembers) return false;
  const Pattern pattern = node.op->pattern;
  const auto is_product = [](const Value& member) { return member->op->pattern == Pattern::Product; };
  if (pattern == Pattern::Reduction) return std::ranges::none_of(group.members, is_product);
  return pattern == Pattern::Elementwise || pattern == Pattern::Movement;
}

}  // namespace

std::string Group::key() const {
  std::string text;
  std::unordered_map<Value, size_t> numbers;
  for (const Value& input : inputs) {
    numbers.emplace(input, numbers.size());
    text += describe(input->type());
  }
  for (const Value& member : members) {
    numbers.emplace(member, numbers.size());
    text += "\n" + member->op->name + describe(member->attributes);
    for (const Value& input : member->inputs) {
      text += is_scalar_constant(input) ? fmt::format(" {}:{}", name_of(input->data->dtype), bits_of(*input->data))
                                        : fmt::format(" %{}", numbers.at(input));
    }
  }
  for (const Value& output : outputs) text += fmt::format("\n%{}", numbers.at(output));
  return text;
}

std::string Group::name() const {
  constexpr size_t kMostNamed = 4;
  std::string text = "fused";
  for (size_t i = 0; i < std::min(members.size(), kMostNamed); ++i) text += "_" + members[i]->op->name;
  return text;
}

std::vector<te::Argument> Group::define() const {
  std::vector<te::Argument> arguments;
  std::unordered_map<Value, te::Tensor> tensors;
  for (const Value& input : inputs) {
    tensors[input] = placeholder_of(fmt::format("input{}", arguments.size()), input->type());
    arguments.emplace_back(tensors[input]);
  }
  for (const Value& member : members) {
    Use use{*member};
    for (const Value& input : member->inputs) {
      const auto number = [&](const ops::Indices&) {
        return tw::constant(from_bits(input->data->dtype, bits_of(*input->data)));
      };
      use.inputs.push_back(is_scalar_constant(input) ? ops::compute("scalar", {}, number) : tensors.at(input));
    }
    tensors[member] = member->op->define(use);
  }
  for (const Value& output : outputs) {
    const te::Tensor& tensor = tensors.at(output);
    // An operator with nothing to do may give back its input, which then needs a copy.
    const bool is_taken = std::ranges::count(arguments, te::Argument(tensor)) != 0;
    arguments.emplace_back(is_taken ? ops::convert(tensor, tensor.dtype()) : tensor);
  }
  return arguments;
}

std::vector<Group> form_groups(const Values& outputs, bool fuse) {
  std::vector<Group> groups;
  std::unordered_map<Value, size_t> homes;
  std::unordered_set<Value> in_memory(outputs.begin(), outputs.end());
  // Each group that reads such a node has it as a member.
  const auto is_view = [&](const Value& node) {
    return node->op != nullptr && node->op->pattern == Pattern::View && node->inputs[0]->data &&
           !in_memory.contains(node);
  };
  for (const Value& node : in_order(outputs)) {
    if (node->op == nullptr || is_view(node)) continue;
    // Only in the group of its last producer, or a later one, are all its inputs ready.
    std::optional<size_t> home;
    for (const Value& input : node->inputs) {
      if (input->op != nullptr && !is_view(input)) home = std::max(home.value_or(0), homes.at(input));
    }
    if (!fuse || !home || !can_join(groups[*home], *node)) {
      home = groups.size();
      groups.emplace_back();
    }
    homes[node] = *home;
    Values& members = groups[*home].members;
    for (const Value& input : node->inputs) {
      if (is_view(input) && std::ranges::count(members, input) == 0) members.push_back(input);
    }
    members.push_back(node);
  }

  for (Group& group : groups) {
    std::unordered_set<Value> known(group.members.begin(), group.members.end());
    for (const Value& member : group.members) {
      for (const Value& input : member->inputs) {
        if (!is_scalar_constant(input) && known.insert(input).second) group.inputs.push_back(input);
      }
    }
    in_memory.insert(group.inputs.begin(), group.inputs.end());
  }
  for (Group& group : groups) {
    for (const Value& member : group.members) {
      if (in_memory.contains(member)) group.outputs.push_back(member);
    }
  }
  return groups;
}

}  // namespace tw::graph
