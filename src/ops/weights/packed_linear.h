#pragma once

#include <torch/custom_class.h>

#include "ops/weights/packed_weight.h"

namespace jitquant::ops {

// The int8 weight of a linear layer. It never changes, so any number of threads may use it.
class PackedLinear : public torch::CustomClassHolder {
 public:
  explicit PackedLinear(const PlainWeight& weight);

  int64_t inFeatures() const { return matrices_.layout().channels; }
  int64_t outFeatures() const { return columns_.count(); }
  double largestOutput(float inputScale) const { return columns_.largestOutput(inputScale); }
  const PackedMatrices& matrices() const { return matrices_; }
  const kernels::TileInfo& tile() const { return matrices_.tile(); }
  // Pieces of dynamic rows are best cut at multiples of this.
  int64_t tileRows() const { return matrices_.pairsSteps() ? kernels::kPairedRows : tile().rows; }
  kernels::PackedMatrix matrix() const { return matrices_.matrix(columns_, 0); }
  PlainWeight unpack() const { return columns_.withValues(matrices_.unpack()); }
  // The dequantized weights of one output feature.
  void readRow(int64_t row, float* output) const;

 private:
  WeightColumns columns_;
  PackedMatrices matrices_;
};

#define JITQUANT_PACKED_LINEAR "__torch__.torch.classes.jitquant.PackedLinear"

// A schema can name the class only once it is registered, and files are initialized in any order.
// So each fragment that uses the class calls this first.
void registerPackedLinear();

}  // namespace jitquant::ops
