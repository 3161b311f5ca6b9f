#pragma once

#include <torch/custom_class.h>

#include <variant>

#include "kernels/depthwise.h"
#include "kernels/narrow_groups.h"
#include "ops/weights/conv_geometry.h"
#include "ops/weights/packed_weight.h"

namespace jitquant::ops {

// The geometry of the 3x3 conv whose weight in Winograd form is `weight`, [16 * outputs, inputs].
ConvGeometry winogradGeometry(const char* op, const at::Tensor& weight, at::IntArrayRef padding);

// For the multiply tile: a matrix for each group.
struct MatrixForm {
  PackedMatrices matrices;
};

// A matrix for each position of kernels/winograd.h.
struct WinogradForm {
  PackedMatrices matrices;
};

// For a kernel with a layout of its own, which says where each weight goes.
template <class Layout>
struct PlacedForm {
  const int8_t* data() const { return static_cast<const int8_t*>(bytes.const_data_ptr()); }

  Layout layout;
  at::Tensor bytes;
};

using DepthwiseForm = PlacedForm<kernels::DepthwiseLayout>;
using SlidingForm = PlacedForm<kernels::SlidingLayout>;
using NarrowGroupForm = PlacedForm<kernels::NarrowGroupLayout>;

// The int8 weight of any convolution, packed as that of the geometry's ordinary conv. It never
// changes, so any number of threads may use it.
class PackedConv : public torch::CustomClassHolder {
 public:
  // One case for each kernel that a weight can be packed for.
  using Form = std::variant<MatrixForm, WinogradForm, DepthwiseForm, SlidingForm, NarrowGroupForm>;

  // Chooses the fastest form that is exact.
  PackedConv(const PlainWeight& weight, ConvGeometry geometry);
  // For a weight that is transformed already.
  struct Winograd {
    at::IntArrayRef padding;
  };
  PackedConv(const PlainWeight& weight, Winograd settings);
  PlainWeight unpack() const;

  const ConvGeometry& geometry() const { return geometry_; }
  const WeightColumns& columns() const { return columns_; }
  // As the kernels see them. Several of the geometry's may be packed as one.
  int64_t groups() const { return groups_; }
  // How the kernels go through a window.
  const kernels::DepthLayout& layout() const { return layout_; }
  const Form& form() const { return form_; }
  bool isWinograd() const { return std::holds_alternative<WinogradForm>(form_); }

 private:
  Form packDirect(const at::Tensor& signedValues) const;

  ConvGeometry geometry_;
  WeightColumns columns_;
  int64_t groups_ = 1;
  kernels::DepthLayout layout_;
  Form form_;
};

#define JITQUANT_PACKED_CONV "__torch__.torch.classes.jitquant.PackedConv"

// Each fragment whose schemas name the class calls this first.
void registerPackedConv();

}  // namespace jitquant::ops
