#include "analysis/check.h"

namespace tw {

void check(const Function& function, const Kernel& kernel, Context& context) {
  check_convergence(function, kernel, context);
  check_accesses(function, kernel);
  check_updates(kernel);
  note_pitfalls(function, kernel, context);
}

}  // namespace tw
