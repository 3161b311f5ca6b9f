// Where the windows of a pool lie.
#pragma once

#include <optional>
#include <variant>

#include "kernels/pool.h"
#include "ops/runtime/spatial.h"

namespace jitquant::ops {

// Windows of one size at regular steps, with aten's rules.
struct RegularWindows {
  // Raises unless the arguments fit one another.
  RegularWindows(const char* op, const ImageShape& shape, at::IntArrayRef kernelSize, at::IntArrayRef strides,
                 at::IntArrayRef paddings, at::IntArrayRef dilations, bool ceilMode);

  kernels::PoolWindow at(int axis, int64_t position) const;

  Extents input, kernel, stride, padding, dilation;
  Extents output{};
  // What an average divides by. It never counts what ceil_mode adds beyond the padding.
  bool countsPadding = true;
  std::optional<int64_t> divisor;
};

// Windows that share the input out evenly.
struct AdaptiveWindows {
  kernels::PoolWindow at(int axis, int64_t position) const;

  Extents input, output;
  static constexpr Extents dilation{1, 1, 1};
};

using PoolWindows = std::variant<RegularWindows, AdaptiveWindows>;

}  // namespace jitquant::ops
