// LLVM's C interface cannot say which features a processor has.

#include "targets/llvm/module/features.h"

#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>

#include <algorithm>

#include "support/error.h"

namespace tw::llvm {

std::string implied_features(const Machine& machine) {
  std::string error;
  const ::llvm::Target* target = ::llvm::TargetRegistry::lookupTarget(machine.triple, error);
  if (target == nullptr) internal_error("LLVM failed: " + error);
  const auto describe = [&](const std::string& cpu, const std::string& features) {
    return std::unique_ptr<::llvm::MCSubtargetInfo>(target->createMCSubtargetInfo(machine.triple, cpu, features));
  };

  // LLVM only warns of names that it does not know.
  const auto plain = describe("", "");
  if (!plain->isCPUStringValid(machine.cpu)) {
    refuse({},
           "unknown CPU arch '{}' for {}; use native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, aarch64, or LLVM's name "
           "of a processor, as in skylake-avx512 or aarch64:neoverse-n1",
           machine.cpu, machine.triple);
  }
  const auto known = plain->getAllProcessorFeatures();
  ::llvm::SmallVector<::llvm::StringRef> given;
  ::llvm::StringRef(machine.features).split(given, ',', -1, false);
  std::string removed;
  for (const ::llvm::StringRef feature : given) {
    const auto is_it = [&](const ::llvm::SubtargetFeatureKV& entry) { return feature.drop_front() == entry.Key; };
    if ((feature[0] != '+' && feature[0] != '-') || std::ranges::none_of(known, is_it)) {
      refuse({}, "{} has no feature '{}'; write LLVM's name after + or -, as in +avx2 or +dotprod", machine.triple,
             feature.str());
    }
    if (feature[0] == '-') removed += feature.str() + ",";
  }

  // What is removed must still be named, or the processor's name would bring it back.
  std::string features = removed;
  const auto chosen = describe(machine.cpu, machine.features);
  for (const ::llvm::SubtargetFeatureKV& entry : known) {
    if (chosen->hasFeature(entry.Value)) features += fmt::format("+{},", entry.Key);
  }
  return features.substr(0, features.size() - 1);
}

}  // namespace tw::llvm
