#pragma once

#include <set>

#include "driver/measure/compare.h"
#include "driver/tuning/rig.h"

namespace tw::driver {

/// The inputs of some candidates, and what they must make of them.
struct Workload {
  std::vector<Argument> arguments;
  /// A reference's results. Other parameters are not checked.
  Results expected;
  /// If set, it takes the place of `expected`, and gives its objection to a candidate's results.
  std::function<std::optional<std::string>(const Results&)> check;
  double reference_milliseconds = kNever;
};

/// Decides which of one workload's candidates are right. With no reference, those are the largest group that agree.
class Judge {
 public:
  Judge(const Workload& workload, const Tolerance& tolerance) : workload_(workload), tolerance_(tolerance) {}

  /// Requires: the candidate ran, and measurements come in the order in which their rig made them.
  void hear(size_t candidate, const runtime::Signature& signature, Measurement&& measurement);
  /// What is wrong with the candidate, by all that has been heard so far.
  [[nodiscard]] std::optional<std::string> objection(size_t candidate) const;

 private:
  /// Results that some candidates gave, or came close to.
  struct Answer {
    /// Kept only where there is no reference.
    Results results;
    std::optional<std::string> objection;
    std::set<size_t> candidates;
  };

  [[nodiscard]] bool has_reference() const { return workload_.check || !workload_.expected.empty(); }
  [[nodiscard]] std::optional<std::string> difference(const Results& results, const Results& other,
                                                      std::string_view other_name) const;
  size_t answer_for(Results&& results);

  const Workload& workload_;
  Tolerance tolerance_;
  std::vector<std::string> names_;
  std::vector<Answer> answers_;
  size_t last_answer_ = 0;
};

}  // namespace tw::driver
