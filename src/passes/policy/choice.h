// The caller's decision for one layer. Layers whose choices hold the same tensors share a packed weight.
#pragma once

#include <variant>

#include "passes/policy/layer.h"

namespace jitquant::passes {

// int8 or uint8 levels, with a scale and a zero point for each output channel.
struct Int8Weight {
  at::Tensor values, scales, zeroPoints;
  std::optional<at::Tensor> bias;
};

struct KeepFloat {};

// For any layer, if a convolution is pointwise. The weight is a matrix.
struct Fp16 {
  at::Tensor weight;
  std::optional<at::Tensor> bias;
  // Whether a linear layer's input and result are rounded to fp16 too.
  bool roundsActivations = false;
};

// For a linear layer or a convolution, whose input is rounded as `(x - inputShift) * inputGains` with fixed
// parameters. The weight has the shape of the float one, and allows for the shift and the gains.
struct StaticInt8 {
  Int8Weight weight;
  QParams input;
  std::optional<double> inputShift = std::nullopt;
  std::optional<at::Tensor> inputGains = std::nullopt;  // one for each channel of a convolution
  // Makes the scales of a convolution a first guess. It cannot have both a shift and gains then.
  std::optional<Refit> refit = std::nullopt;
};

// For a 3x3 convolution. The weight is as conv2d_winograd_prepack takes it.
struct WinogradInt8 {
  Int8Weight weight;
  QParams input;
  std::optional<Refit> refit = std::nullopt;
};

// For a convolution, whose input is multiplied by the gains and then rounded with a scale for each sample.
struct SampleInt8 {
  Int8Weight weight;
  std::optional<at::Tensor> inputGains = std::nullopt;
};

// The part of each row that a linear layer multiplies in float. With `level = sum(x * probe)`, it rounds only
// `x - level * mean`, and adds `level * product` to the result. Unlike a shift, this fades when the row does.
struct Baseline {
  at::Tensor probe, mean;
  at::Tensor product;  // of the float weight and `mean`
};

// For any layer, if a convolution is pointwise. The weight is a matrix, and allows for `rows`, which a
// recurrent layer cannot have. A table that is tied to a linear layer undoes them when it reads the weight.
struct DynamicInt8 {
  Int8Weight weight;
  RowRounding rows = {};
  std::optional<Baseline> baseline = std::nullopt;  // only a linear layer uses it
};

// For a table. Each row is rounded between its own extremes when it is packed.
struct TableRows {
  int64_t bits = 8;
};

using WeightFormat =
    std::variant<KeepFloat, Fp16, StaticInt8, WinogradInt8, SampleInt8, DynamicInt8, TableRows>;

struct LayerChoice {
  WeightFormat format;
  // Why this format, where that is not plain from the settings.
  std::string reason = {};
  // Any text. It is saved in the layer's note.
  std::string details = {};

  bool keepsFloat() const { return std::holds_alternative<KeepFloat>(format); }
};

// Raises unless there is one choice for each layer, in a format that suits it. A layer that was trained with
// a static input cannot be given a dynamic one.
void checkChoices(const std::vector<Layer>& layers, const std::vector<LayerChoice>& choices,
                  bool isTrained = false);

// For std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace jitquant::passes
