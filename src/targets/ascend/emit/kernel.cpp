#include "targets/ascend/emit/kernel.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "ir/walk.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/join.h"
#include "targets/ascend/calls.h"
#include "targets/ascend/job.h"
#include "targets/ascend/sync/conflicts.h"
#include "targets/cxx/control.h"

namespace tw::ascend {
namespace {

constexpr size_t kLineWidth = 120;

std::string qualified(const std::string& name) { return name.starts_with("::") ? name.substr(2) : "AscendC::" + name; }

struct BankSpelling {
  Bank bank;
  std::string_view position;
  std::string_view variable;
};

constexpr BankSpelling kBankSpellings[] = {{Bank::Unified, "VECCALC", "tw_ub"},
                                           {Bank::L1, "A1", "tw_l1"},
                                           {Bank::L0A, "A2", "tw_l0a"},
                                           {Bank::L0B, "B2", "tw_l0b"},
                                           {Bank::L0C, "CO1", "tw_l0c"}};

/// Each owner of storage in the block, with the types that its places see it as.
using Uses = std::map<Buffer, std::set<DType>, ByCreation>;

Uses uses_in(const Block& block) {
  Uses uses;
  visit_exprs(block, [&](const Expr& expr) {
    if (expr->op == Op::Place) uses[root(expr->buffer)].insert(expr->buffer->dtype);
  });
  return uses;
}

class KernelWriter {
 public:
  KernelWriter(File& file, const Kernel& kernel)
      : file_(file),
        kernel_(kernel),
        mix_(mix_of(kernel)),
        uses_(uses_in(kernel.body)),
        out_{file.helpers, file.names, Facts(file.function, kernel), kernel.span} {
    const BufferSet written = effects_of(kernel.body).writes;
    for (const auto& use : uses_) {
      const Buffer& tensor = use.first;
      const auto may_be_it = [&](const Buffer& other) { return may_be_one_tensor(file.function, tensor, other); };
      if (tensor->scope == Scope::Global && std::ranges::any_of(written, may_be_it)) out_.changing.insert(tensor);
    }
  }

  std::string write(const std::string& name) {
    write_head(name);
    if (mix_ == Mix::Vector) {
      lines_.line("// A compiler that ignores the task type starts twice as many vector cores.");
      lines_.line("if (AscendC::GetBlockIdx() >= {}) return;",
                  out_.print(launched_cores(kernel_)).as(cxx::Binding::Sum));
    }
    for (const auto& [tensor, address] : file_.addresses) declare_global(tensor, address);
    lines_.line("AscendC::TPipe tw_pipe;");
    write_block(kernel_.body);
    return lines_.text + "}\n";
  }

 private:
  std::string text(const Expr& expr) { return out_.print(expr).text; }

  void write_head(const std::string& name) {
    std::vector<std::string> parameters;
    cxx::Lines conversions{.depth = 1};
    for (const Parameter& parameter : kernel_parameters(file_.function)) {
      if (const auto* tensor = std::get_if<Buffer>(&parameter)) {
        parameters.push_back("GM_ADDR " + file_.addresses.at(*tensor));
        continue;
      }
      const auto& var = std::get<Var>(parameter);
      std::string passed = file_.names.of(var);
      if (cxx::is_half(var->dtype) || bits(var->dtype) == 64) {
        passed = file_.names.fresh(fmt::format("{}_passed", passed));
        const DType from = is_float(var->dtype) ? DType::F32 : var->dtype;
        conversions.line("const {} {} = {};", scalar_type(var->dtype), file_.names.of(var),
                         converted(file_.helpers, var->dtype, from, {passed}).text);
      }
      parameters.push_back(fmt::format("{} {}", passed_type(var->dtype), passed));
    }
    write_list(lines_, R"(extern "C" __global__ __aicore__ void )" + name, parameters, " {");
    lines_.depth = 1;
    constexpr std::string_view kTaskTypes[] = {"AIV_ONLY", "AIC_ONLY", "MIX_AIC_1_2"};
    lines_.line("KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_{});", kTaskTypes[static_cast<int>(mix_)]);
    lines_.text += conversions.text;
  }

  const std::string& name_tensor(const Buffer& owner, DType dtype) {
    return out_.tensors[{owner, dtype}] = dtype == owner->dtype
                                              ? file_.names.of(owner)
                                              : file_.names.fresh(fmt::format("{}_as_{}", owner->name, name_of(dtype)));
  }

  void declare_global(const Buffer& tensor, const std::string& address) {
    for (const DType dtype : uses_[tensor]) {
      const std::string& name = name_tensor(tensor, dtype);
      lines_.line("AscendC::GlobalTensor<{}> {};", type_name(dtype), name);
      lines_.line("{}.SetGlobalBuffer((__gm__ {}*){});", name, type_name(dtype), address);
    }
  }

  void declare_tiles(const OnCore& part) {
    const Uses uses = uses_in(part.body);
    cxx::Lines tiles{.depth = lines_.depth};
    for (const auto& [bank, position, variable] : kBankSpellings) {
      if ((bank == Bank::Unified) != (part.core == Core::Vector)) continue;
      int64_t end = 0;
      for (const auto& [tile, offset] : kernel_.launch.placements) {
        if (bank_of(tile) != bank || !uses.contains(tile)) continue;
        const int64_t size = round_up(footprint(tile), kBlockBytes);
        end = std::max(end, offset + size);
        for (const DType dtype : uses.at(tile)) {
          tiles.line("auto {} = {}.GetWithOffset<{}>({}, {});", name_tensor(tile, dtype), variable, type_name(dtype),
                     size / bytes(dtype), offset);
        }
      }
      if (end == 0) continue;
      lines_.line("AscendC::TBuf<AscendC::TPosition::{}> {};", position, variable);
      lines_.line("tw_pipe.InitBuffer({}, {});", variable, end);
    }
    lines_.line("tw_pipe.Destroy();");
    lines_.text += tiles.text;
  }

  void declare_indices(const OnCore& part) {
    const bool is_vector = part.core == Core::Vector;
    const bool in_pairs = is_vector && (mix_ == Mix::Both || kernel_.vector_core);
    const auto declare = [&](const Var& var, std::string_view value) {
      if (var && uses(part.body, var)) lines_.line("const int {} = {};", file_.names.of(var), value);
    };
    declare(kernel_.block_vars.at(0), in_pairs ? "int(AscendC::GetBlockIdx()) / 2" : "int(AscendC::GetBlockIdx())");
    const std::string_view half =
        mix_ == Mix::Both ? "int(AscendC::GetSubBlockIdx())" : "int(AscendC::GetBlockIdx()) % 2";
    declare(kernel_.vector_core, is_vector ? half : "0");
  }

  void write_block(const Block& block) {
    for (const Stmt& stmt : block) {
      if (stmt->span) out_.span = stmt->span;
      std::visit([&](const auto& kind) { this->write(stmt, kind); }, stmt->kind);
      out_.facts.step_over(stmt);
    }
  }

  void write_nested(const Stmt& stmt, const Block& block) {
    cxx::nested(stmt, block, out_.facts, lines_.depth, [&] { write_block(block); });
  }

  void write(const Stmt& stmt, const OnCore& s) {
    const auto outer = out_.tensors;
    lines_.line("if {} {{", s.core == Core::Cube ? "ASCEND_IS_AIC" : "ASCEND_IS_AIV");
    ++lines_.depth;
    declare_tiles(s);
    declare_indices(s);
    --lines_.depth;
    write_nested(stmt, s.body);
    lines_.line("}}");
    out_.tensors = outer;
  }

  void write(const Stmt& /*stmt*/, const Allocate& s) {
    if (!is_variable(s.buffer)) return;
    const int64_t count = footprint(s.buffer) / bytes(s.buffer->dtype);
    lines_.line("{} {}{};", scalar_type(s.buffer->dtype), file_.names.of(s.buffer),
                count == 1 ? "" : fmt::format("[{}]", count));
  }

  void write(const Stmt& stmt, const Bind& s) {
    for (size_t i = 0; i < s.sizes.size(); ++i) write(stmt, Let{s.sizes[i], s.values[i]});
    declare_global(s.buffer, out_.print(s.address).as(cxx::Binding::Unary));
  }

  void write(const Stmt& /*stmt*/, const Let& s) {
    lines_.line("const {} {} = {};", scalar_type(s.var->dtype), file_.names.of(s.var), text(s.value));
  }

  void write(const Stmt& /*stmt*/, const Store& s) {
    const Expr& mask = mask_of(s.place);
    lines_.line("{}{};", is_true(mask) ? "" : fmt::format("if ({}) ", text(mask)), out_.write(s.place, s.value).text);
  }

  void write(const Stmt& stmt, const If& s) {
    cxx::write_if(lines_, s, text(s.condition), [&](const Block& body) { write_nested(stmt, body); });
  }

  void write(const Stmt& stmt, const For& s) {
    const bool is_computed = !s.end->args.empty();
    lines_.line("{} {{",
                cxx::for_head(s, is_computed, file_.names, [&](const Expr& bound) { return out_.print(bound); }));
    write_nested(stmt, s.body);
    lines_.line("}}");
  }

  void write(const Stmt& stmt, const While& s) {
    lines_.line("while ({}) {{", text(s.condition));
    write_nested(stmt, s.body);
    lines_.line("}}");
  }

  void write(const Stmt& /*stmt*/, const Break& /*unused*/) { lines_.line("break;"); }
  void write(const Stmt& /*stmt*/, const Continue& /*unused*/) { lines_.line("continue;"); }
  /// Only an extern call has an effect, and none is admitted.
  void write(const Stmt& /*stmt*/, const Evaluate& /*unused*/) {}

  void write(const Stmt& /*stmt*/, const Signal& s) {
    switch (s.kind) {
      case Signal::Kind::Set:
      case Signal::Kind::Wait:
        lines_.line("AscendC::{}Flag<AscendC::HardEvent::{}_{}>({});", s.kind == Signal::Kind::Set ? "Set" : "Wait",
                    name_of(s.from), name_of(s.to), text(s.id));
        break;
      case Signal::Kind::Drain:
        lines_.line("AscendC::PipeBarrier<PIPE_{}>();", name_of(s.from));
        break;
      case Signal::Kind::SetCross:
        lines_.line("AscendC::CrossCoreSetFlag<{}, PIPE_{}>({});", s.mode, name_of(s.from), text(s.id));
        break;
      case Signal::Kind::WaitCross:
        lines_.line("AscendC::CrossCoreWaitFlag({});", text(s.id));
        break;
    }
  }

  /// Declares a structure from `with_fields`, and gives its name.
  std::string declare_fields(const PipeArgument& argument) {
    std::istringstream parts(argument.name);
    std::string part;
    std::getline(parts, part, ';');
    std::string name = file_.names.fresh("params");
    lines_.line("{} {};", qualified(part), name);
    for (size_t next = 0; std::getline(parts, part, ';');) {
      if (part.find('=') == std::string::npos) part += " = " + out_.argument(argument.values.at(next++)).text;
      lines_.line("{}.{};", name, part);
    }
    return name;
  }

  std::string spell(const PipeArgument& argument) {
    if (argument.name.find(';') != std::string::npos) return declare_fields(argument);
    std::string values = join(argument.values, ", ", [&](const Expr& value) { return out_.argument(value).text; });
    if (argument.name.empty()) return values;
    return argument.values.empty() ? qualified(argument.name) : fmt::format("{}({})", qualified(argument.name), values);
  }

  void write(const Stmt& /*stmt*/, const PipeCall& s) {
    std::vector<std::string> arguments;
    arguments.reserve(s.arguments.size());
    for (const PipeArgument& argument : s.arguments) arguments.push_back(spell(argument));
    write_list(lines_, qualified(s.function), arguments, ";");
  }

  template <class Kind>
  void write(const Stmt& /*stmt*/, const Kind& /*unused*/) {
    internal_error("a statement that should have been lowered has reached the Ascend C emitter");
  }

  File& file_;
  const Kernel& kernel_;
  Mix mix_;
  Uses uses_;
  Printer out_;
  cxx::Lines lines_;
};

}  // namespace

void write_list(cxx::Lines& out, const std::string& head, const std::vector<std::string>& items,
                std::string_view tail) {
  std::string line = head + "(";
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0 && 2 * out.depth + line.size() + items[i].size() + tail.size() + 3 > kLineWidth) {
      out.line("{},", std::exchange(line, "    "));
    } else if (i > 0) {
      line += ", ";
    }
    line += items[i];
  }
  out.line("{}){}", line, tail);
}

std::string_view passed_type(DType dtype) {
  if (dtype == DType::Bool) return "bool";
  return is_float(dtype) ? "float" : type_name(dtype);
}

std::vector<Parameter> kernel_parameters(const Function& function) {
  std::vector<Parameter> parameters = function.parameters;
  parameters.insert(parameters.end(), function.scratch.begin(), function.scratch.end());
  parameters.insert(parameters.end(), function.symbols.begin(), function.symbols.end());
  return parameters;
}

Expr launched_cores(const Kernel& kernel) {
  return kernel.grid.at(0) * (mix_of(kernel) == Mix::Vector && kernel.vector_core ? kVectorCores : 1);
}

std::string write_kernel(File& file, const Kernel& kernel, const std::string& name) {
  return KernelWriter(file, kernel).write(name);
}

}  // namespace tw::ascend
