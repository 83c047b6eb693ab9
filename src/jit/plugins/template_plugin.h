#pragma once

#include "jit/kernel_template.hpp"
#include "jit/plugins/registry.h"

namespace tw::jit {

Registry<tilewright::jit::IKernelTemplate>& kernel_templates();

/// A plugin that compiles the template's kernel, and launches it by the template's plan.
[[nodiscard]] std::unique_ptr<tilewright::jit::IJITPlugin> make_template_plugin(
    std::unique_ptr<tilewright::jit::IKernelTemplate> kernel_template);

}  // namespace tw::jit
