#include "driver/tuning/judge.h"

#include <algorithm>

#include "support/error.h"

namespace tw::driver {

std::optional<std::string> Judge::difference(const Results& results, const Results& other,
                                             std::string_view other_name) const {
  for (const auto& [parameter, wanted] : other) {
    const auto found = std::ranges::find(results, parameter, &Result::parameter);
    const std::string name = fmt::format("'{}'", names_.at(parameter));
    if (found == results.end()) return fmt::format("it does not write {}, unlike {}", name, other_name);
    if (auto text = mismatch(found->tensor, wanted, tolerance_, name, other_name)) return text;
  }
  return std::nullopt;
}

size_t Judge::answer_for(Results&& results) {
  if (has_reference()) {
    answers_.push_back({.objection = workload_.check ? workload_.check(results)
                                                     : difference(results, workload_.expected, "the reference")});
    return answers_.size() - 1;
  }
  for (size_t index = 0; index < answers_.size(); ++index) {
    const Results& known = answers_[index].results;
    if (known.size() == results.size() && !difference(results, known, {})) return index;
  }
  answers_.push_back({std::move(results)});
  return answers_.size() - 1;
}

void Judge::hear(size_t candidate, const runtime::Signature& signature, Measurement&& measurement) {
  names_.resize(signature.parameters.size());
  std::ranges::transform(signature.parameters, names_.begin(), &runtime::ParameterSpec::name);
  if (!measurement.repeats_results) last_answer_ = answer_for(std::move(measurement.results));
  answers_.at(last_answer_).candidates.insert(candidate);
}

std::optional<std::string> Judge::objection(size_t candidate) const {
  const auto support = [](const Answer& answer) { return answer.candidates.size(); };
  const auto leader = std::ranges::max_element(answers_, {}, support);
  // A candidate that is measured twice may give two answers, and must be right both times.
  for (const Answer& answer : answers_) {
    if (!answer.candidates.contains(candidate)) continue;
    if (answer.objection) return answer.objection;
    if (has_reference()) continue;
    const auto rival = std::ranges::find_if(
        answers_, [&](const Answer& other) { return &other != &answer && support(other) == support(*leader); });
    if (rival == answers_.end()) continue;
    const bool is_tie = support(answer) == support(*leader);
    const std::string_view others = is_tie ? "that of as many others" : "that of most others";
    return difference(answer.results, rival->results, others).value_or(fmt::format("its result is not {}", others)) +
           (is_tie ? "; give a reference to tell which is right, or skip the check" : "");
  }
  return std::nullopt;
}

}  // namespace tw::driver
