// The form in which every kind of packed weight is saved.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <tuple>
#include <vector>

namespace jitquant::ops {

inline constexpr int64_t kFormatVersion = 1;

// The format version, integers, and plain tensors. The type is the same in every version, so that a
// newer file gets as far as the version check.
using PackedState = std::tuple<int64_t, std::vector<int64_t>, std::vector<at::Tensor>>;

inline void checkFormatVersion(const PackedState& state) {
  const int64_t version = std::get<0>(state);
  TORCH_CHECK(version >= 1, "jitquant: a saved weight has format version ", version,
              ". The file is damaged.");
  TORCH_CHECK(version <= kFormatVersion, "jitquant: a saved weight has format version ", version,
              ", but this jitquant reads up to version ", kFormatVersion, ". Upgrade jitquant to load it.");
}

}  // namespace jitquant::ops
