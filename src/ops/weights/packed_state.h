// The form in which every kind of packed weight is saved.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

namespace jitquant::ops {

inline constexpr int64_t kFormatVersion = 2;

// The format version, integers, and plain tensors. The type is the same in every version, so that a
// newer file gets as far as the version check.
using PackedState = std::tuple<int64_t, std::vector<int64_t>, std::vector<at::Tensor>>;

// torch's loader trusts the sizes and strides in a file.
inline bool fitsItsStorage(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cpu() || tensor.layout() != at::kStrided || tensor.is_quantized())
    return false;
  if (tensor.numel() == 0) return true;
  const auto capacity = static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize());
  const int64_t offset = tensor.storage_offset();
  return tensor.is_non_overlapping_and_dense() && tensor.numel() > 0 && offset >= 0 && offset <= capacity &&
         tensor.numel() <= capacity - offset;
}

// What holds for every kind of weight: the version, and tensors that are safe to read.
inline void checkSavedState(const PackedState& state) {
  const int64_t version = std::get<0>(state);
  TORCH_CHECK(version >= 1, "jitquant: a saved weight has format version ", version,
              ". The file is damaged.");
  TORCH_CHECK(version <= kFormatVersion, "jitquant: a saved weight has format version ", version,
              ", but this jitquant reads up to version ", kFormatVersion, ". Upgrade jitquant to load it.");
  TORCH_CHECK(
      std::ranges::all_of(std::get<2>(state), fitsItsStorage),
      "jitquant: a saved weight is not a dense CPU tensor that fits its data. The file is damaged, or was "
      "loaded with a map_location other than the CPU.");
}

}  // namespace jitquant::ops
