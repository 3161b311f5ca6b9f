// The weights of linear and conv layers: their plain form, and what the kernels read.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "kernels/paired_steps.h"
#include "ops/runtime/arguments.h"
#include "ops/runtime/scratch.h"
#include "ops/weights/packed_state.h"

namespace jitquant::ops {

using UnpackedWeight = std::tuple<at::Tensor, at::Tensor, at::Tensor, std::optional<at::Tensor>>;

#define JITQUANT_WEIGHT_SCHEMA "Tensor weight, Tensor scales, Tensor zero_points, Tensor? bias"

// The arguments of JITQUANT_WEIGHT_SCHEMA.
struct PlainWeight {
  at::Tensor values;
  at::Tensor scales;
  at::Tensor zeroPoints;
  std::optional<at::Tensor> bias;

  UnpackedWeight asTuple() const { return {values, scales, zeroPoints, bias}; }
  PackedState save(std::vector<int64_t> geometry = {}) const;
  // Checks the version and the counts. The tensors are checked when they are packed.
  static std::pair<PlainWeight, std::vector<int64_t>> load(const PackedState& state);
};

void checkWeightValues(const char* op, const at::Tensor& values, int64_t dimensions);

// Everything about a weight but its values, checked, with one entry per column of the packed form.
// Kernels take int8 only, so a uint8 weight and its zero points are lowered by 128.
class WeightColumns {
 public:
  // Each of the weight's output channels lies `repeats` times in its group's columns: the group's
  // channels in order, then again. Columns use scale `column % scaleCount`.
  WeightColumns(const char* op, const PlainWeight& weight, int64_t channels, int64_t scaleCount,
                int64_t groups = 1, int64_t repeats = 1);

  // Contiguous int8 values from the weight's own, and back.
  at::Tensor toSigned(const at::Tensor& values) const;
  PlainWeight withValues(const at::Tensor& signedValues) const;

  // Fills in the sums, from int8 values with one row per column.
  void summarize(const at::Tensor& signedValues);

  int64_t count() const { return count_; }
  int8_t zeroPoint(int64_t column) const { return static_cast<int8_t>(zeroPoints_[column]); }
  const std::optional<at::Tensor>& bias() const { return given_.bias; }
  bool mayOverflow() const { return mayOverflow_; }
  // A bound on the magnitude of the layer's output.
  double largestOutput(float inputScale) const { return largestSum_ * inputScale + largestBias_; }
  kernels::ColumnParameters from(int64_t column) const;

 private:
  PlainWeight given_;  // without values
  at::ScalarType dtype_;
  int64_t count_;
  std::vector<float> scales_;
  std::vector<float> bias_;
  std::vector<int32_t> zeroPoints_;
  std::vector<int32_t> sums_;
  double largestSum_ = 0;  // times its column's scale
  double largestBias_ = 0;
  bool symmetric_ = true;
  bool mayOverflow_ = false;
};

// One kernels::PackedMatrix per group, and the multiply tile that suits them all.
class PackedMatrices {
 public:
  PackedMatrices() = default;
  PackedMatrices(const at::Tensor& signedValues, const WeightColumns& columns,
                 const kernels::DepthLayout& layout, int64_t groups);

  const kernels::DepthLayout& layout() const { return layout_; }
  const kernels::TileInfo& tile() const { return *tile_; }
  // Whether calls with enough rows take the faster way of kernels/paired_steps.h.
  bool pairsSteps() const { return !pairTerms_.empty(); }
  std::string tileName() const { return pairsSteps() ? "paired" : tile_->name; }
  kernels::PackedMatrix matrix(const WeightColumns& columns, int64_t group) const;
  at::Tensor unpack() const;  // [columns, channels * taps]

 private:
  int64_t groupBytes() const { return kernels::roundUp(groupColumns_, kernels::kBlockColumns) * depth_; }

  kernels::DepthLayout layout_;
  int64_t depth_ = 0;
  int64_t groups_ = 0;
  int64_t groupColumns_ = 0;
  at::Tensor storage_;
  const kernels::TileInfo* tile_ = nullptr;
  std::vector<int32_t> pairTerms_;
};

// The working memory with which a kernel pairs steps, if this weight and so many rows allow that.
class PairingScratch {
 public:
  PairingScratch(const PackedMatrices& weight, int64_t rows) {
    if (weight.pairsSteps() && rows >= kernels::kFewestPairedRows)
      memory_.emplace(kernels::PairingSpace(rows, weight.layout().depth()).bytes);
  }

  uint8_t* data() const { return memory_ ? memory_->data() : nullptr; }

 private:
  std::optional<Scratch<uint8_t>> memory_;
};

}  // namespace jitquant::ops
