#pragma once

#include <torch/custom_class.h>

#include "kernels/depthwise.h"
#include "kernels/narrow_groups.h"
#include "ops/weights/conv_geometry.h"
#include "ops/weights/packed_weight.h"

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
  // Whether the weight suits kernels::slideDepthwise, which has a layout of its own.
  bool slides() const { return sliding_.defined(); }
  kernels::DepthwiseWeights depthwiseWeights(bool forSliding) const;
  bool hasNarrowGroups() const { return narrowGroups_.defined(); }
  kernels::NarrowGroupWeights narrowGroupWeights() const;
  kernels::PackedMatrix matrix(int64_t group) const { return matrices_.matrix(columns_, group); }

 private:
  kernels::DepthwiseLayout depthwiseLayout(bool forSliding) const;
  kernels::NarrowGroupLayout narrowGroupLayout() const { return {columns(), layout_.taps, layout_.channels}; }
  at::Tensor unpackDirect() const;

  ConvGeometry geometry_;
  WeightColumns columns_;
  kernels::DepthLayout layout_;
  PackedMatrices matrices_;
  at::Tensor depthwise_;
  at::Tensor sliding_;
  at::Tensor narrowGroups_;
  bool winograd_ = false;
};

}  // namespace jitquant::ops
