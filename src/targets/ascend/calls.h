#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/stmt.h"

// Shorthand for `PipeCall`s. Names are those of the API without `AscendC::`, which the emitter adds unless a name
// starts with "::". They may carry template arguments, which are printed as they are.

namespace tw::ascend {

/// "half", "bfloat16_t", "float", "int32_t" and so on. Bool is stored as "uint8_t".
std::string_view type_name(DType dtype);

/// A scalar, printed with exactly its type; or a place, printed as the tensor that starts there, whatever its mask. A
/// view of another type gives a tensor of that type.
PipeArgument value(Expr scalar_or_place);
/// An I32 constant.
PipeArgument value(int64_t number);
/// The tensor that starts at the region's corner.
PipeArgument start_of(const Region& region);
/// A constant such as "RoundMode::CAST_RINT".
PipeArgument named(std::string name);
/// A call of the structure's constructor.
PipeArgument structure(std::string name, std::vector<Expr> values);
/// A structure with default values, of which some are then assigned: `values`, and `constants`, whose text is printed
/// as it is, such as {"quantPre", "QuantMode_t::F322F16"}.
PipeArgument with_fields(const std::string& name, const std::vector<std::pair<std::string, Expr>>& values,
                         const std::vector<std::pair<std::string, std::string>>& constants = {});

Stmt pipe_call(Pipe pipe, std::string function, std::vector<PipeArgument> arguments, std::vector<Region> reads,
               std::vector<Region> writes, const Span& span);

/// The box of the one element at the place, whatever its mask.
Region cell_of(const Expr& place);

/// A row-major tile in the bank, to be brought into scope by an `Allocate`.
Buffer make_tile_in(Bank bank, std::string name, DType dtype, const std::vector<int64_t>& shape, const Span& span);

/// The buffer's bank, where a tile without one is in UB. `Any` for global memory and for the variables of scalar code.
Bank bank_of(const Buffer& buffer);

inline bool is_variable(const Buffer& buffer) { return buffer->scope == Scope::Local && bank_of(buffer) == Bank::Any; }

/// The bytes from a tile's first element to the end of its last row, which its strides may pad.
int64_t footprint(const Buffer& tile);

}  // namespace tw::ascend
