#include "frontend/debugging.h"

#include <algorithm>

#include "frontend/boxes.h"
#include "frontend/scalars.h"
#include "support/error.h"

namespace tw::frontend {

void check(Builder& builder, const Value& condition, const std::string& message) {
  const Expr truth = read_as(builder, DType::Bool, condition);
  if (!is_true(truth)) builder.emit_or_defer(Assert{truth, message});
}

void print_values(Builder& builder, const std::vector<std::string>& pieces, const std::vector<Value>& values) {
  builder.launch("T.print");
  ensure(pieces.size() == values.size() + 1, "a print has one piece more than values");
  Print print{pieces, {}};
  for (const Value& value : values) print.values.push_back(builder.read(value));
  builder.emit(print);
}

void print_region(Builder& builder, const Selection& selection, const std::string& message) {
  const Box box = read_box(builder, selection);
  for_each_point(builder, "T.print of a tile", box.walked_extents(), is_local(box), [&](const auto& offsets) {
    const Expr element = box.at(offsets);
    Print print{{(message.empty() ? "" : message + " ") + box.buffer->name + "["}, indices_of(element)};
    print.pieces.resize(std::max<size_t>(print.values.size(), 1), ", ");
    if (print.values.empty()) {
      print.pieces.back() += "] = ";
    } else {
      print.pieces.emplace_back("] = ");
    }
    print.values.push_back(load(element));
    print.pieces.emplace_back();
    builder.emit(print);
  });
}

}  // namespace tw::frontend
