// The decisions that the passes leave to their caller.
#pragma once

#include <functional>

#include "passes/ir/annotations.h"
#include "passes/ir/modules.h"

namespace jitquant::passes {

// A convolution's kernel size, stride, padding and dilation. Empty for other layers, or if unknown.
using Window = std::vector<std::vector<int64_t>>;

// Observers are modules. `forward(x)` returns x and notes what it saw; `commit()` keeps those notes
// when the model's method returns, and `begin()` drops the notes of a call that raised.
struct ObserverFactory {
  // Watches the input of the layer at a path, and carries its settings. Empty leaves it in float.
  std::function<std::optional<Module>(const std::string& path, const std::string& op, const Window&)> layer;
  // Uses with equal keys share an observer. Empty where activations have no static scales.
  std::function<std::optional<int64_t>(const std::string& path)> activationKey;
  std::function<Module(const std::string& path)> activation;
  // False where the ops around the layers must stay exactly as they are.
  std::function<bool(const std::string& path)> isQuantized = [](const std::string&) { return true; };
};

// A weight. A recurrent op has several, which share its observer. Tables come last in a list.
struct Layer {
  Module observer;
  at::Tensor weight;
  std::optional<at::Tensor> bias;
  int64_t channelAxis = 0;
  // Empty if calibration gave no static scale for the layer's input.
  std::optional<QParams> input;
  // The index of the layer whose result this one alone reads, if at most a clamp about zero stands
  // between them. A factor of at least 1 per channel can then move from this weight to that one.
  std::optional<size_t> producer;
  // What gives a convolution its input, or else empty: "activation" for that of a convolution which only
  // this one reads, "cat", "gate" for a product of tensors, or "pool" for a branch that has one pixel.
  std::string source = "";
};

struct LayerChoice {
  Scheme scheme = Scheme::Float;
  // Why this scheme, where that is not plain from the settings.
  std::string reason;
  // int8 or uint8 with a scale and zero point per output channel, or float16 without.
  std::optional<at::Tensor> weight, scales, zeroPoints, bias;
  // A dynamic layer's arguments to quantize_rows. The weight and bias already allow for them.
  // A static convolution may have a `gain` per input channel, and a pointwise one may be dynamic, with a
  // matrix for its weight.
  bool rotate = false;
  std::optional<at::Tensor> shift, gain;
  // Any text. It is saved in the layer's note.
  std::string details;
  // Set for a table that is stored by rows, whose `weight` is then still float. A table without it is
  // stored as a linear layer's weight, so it can be given the choice of a layer that it is tied to.
  std::optional<int64_t> bits;
  // Replaces the parameters of a static layer's input.
  std::optional<QParams> input = std::nullopt;
  // A 3x3 convolution whose weight is as conv2d_winograd_prepack takes it.
  bool winograd = false;
};

struct Chooser {
  // Empty if the observer saw nothing that can be quantized.
  std::function<std::optional<QParams>(const Module& observer)> activation;
  // One choice for each layer. Layers that return the very same tensors share a packed weight.
  std::function<std::vector<LayerChoice>(const std::vector<Layer>&)> layers;
  // Linear layers whose observers have equal keys may become one. Empty for a layer that must not.
  std::function<std::optional<std::string>(const Module& observer)> mergeKey = [](const Module&) {
    return std::nullopt;
  };
};

}  // namespace jitquant::passes
