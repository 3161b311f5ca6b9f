#pragma once

#include <torch/custom_class.h>

#include "kernels/depthwise.h"
#include "ops/conv_geometry.h"
#include "ops/packed_weight.h"

#define JITQUANT_PACKED_CONV "__torch__.torch.classes.jitquant.PackedConv"

namespace jitquant::ops {

// The geometry of the 3x3 conv whose weight in Winograd form is `weight`, [16 * outputs, inputs].
ConvGeometry winogradGeometry(const char* op, const at::Tensor& weight, at::IntArrayRef padding);

// The int8 weight of any convolution, packed as that of the geometry's ordinary conv. It never
// changes, so any number of threads may use it.
class PackedConv : public torch::CustomClassHolder {
 public:
  PackedConv(const PlainWeight& weight, ConvGeometry geometry);
  // The weight has a matrix for each position of kernels/winograd.h, which take the place of groups.
  struct Winograd {
    at::IntArrayRef padding;
  };
  PackedConv(const PlainWeight& weight, Winograd form);
  PlainWeight unpack() const;
  PackedState save() const;
  static c10::intrusive_ptr<PackedConv> load(const PackedState& state);

  const ConvGeometry& geometry() const { return geometry_; }
  int64_t columns() const { return geometry_.outChannels() * geometry_.phases(); }
  double largestOutput(float inputScale) const { return columns_.largestOutput(inputScale); }
  // How the kernels go through a window.
  const kernels::DepthLayout& layout() const { return layout_; }

  bool isWinograd() const { return winograd_; }
  bool isDepthwise() const { return depthwise_.defined(); }
  // Whether the weight suits kernels::convolveDepthwise3x3, which has a layout of its own.
  bool slides() const { return sliding_.defined(); }
  kernels::DepthwiseWeights depthwiseWeights(bool forSliding) const;
  kernels::PackedMatrix matrix(int64_t group) const { return matrices_.matrix(columns_, group); }

 private:
  kernels::DepthwiseLayout depthwiseLayout(bool forSliding) const;
  at::Tensor packDepthwise(const at::Tensor& values, bool forSliding) const;
  at::Tensor unpackDepthwise() const;

  ConvGeometry geometry_;
  WeightColumns columns_;
  kernels::DepthLayout layout_;
  PackedMatrices matrices_;
  at::Tensor depthwise_;
  at::Tensor sliding_;
  bool winograd_ = false;
};

}  // namespace jitquant::ops
