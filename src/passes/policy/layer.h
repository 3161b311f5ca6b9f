// What the passes tell their caller about a layer, and the rules on which layers can be quantized.
#pragma once

#include "passes/ir/annotations.h"
#include "passes/ir/modules.h"
#include "passes/policy/settings.h"

namespace jitquant::passes {

// What is known of a layer from prepare on.
struct LayerInfo {
  std::string path;
  std::string op;  // without its namespace: "conv2d"
  LayerKind kind = LayerKind::Linear;
  Settings settings;  // those for its kind

  // Whether its input gets a static scale to choose from.
  bool mayBeStatic() const;
  // Why the settings leave every such layer in float, or null.
  const char* whyUncovered() const;
};

// Its root mean square.
double sizeOfBias(const std::optional<at::Tensor>& bias);

// Of an op with weights, under the settings of its path.
LayerInfo describeLayer(const Node* node, const Settings& settings);

// What gives a convolution its input, which says what ways of rounding it are cheap.
enum class InputSource : uint8_t {
  Other,
  Activation,  // that of a convolution which only this one reads
  Cat,
  Gate,  // a product of tensors
  Pool,  // a branch that has one pixel
};

// How the model's inputs reach a layer, from the least to the most exposed.
enum class Exposure : uint8_t {
  Shielded,  // only through norms or tables, so its input keeps its size
  Indirect,  // through other layers, so its input may be as loud, quiet or shifted as they are
  Direct,    // through no layer, so its features may be in any units
};

// A weight that needs a choice. A recurrent op has several, which share its observer.
struct Layer : LayerInfo {
  // Its place in the plan's list, and so that of its choice.
  size_t id = 0;
  // The first layer that has the same weight, bias, op and settings. One quantized weight can serve them all.
  size_t twin = 0;
  // The first layer of its op. The weights of a recurrent op all take one format.
  size_t firstOfOp = 0;
  Module observer;
  at::Tensor weight;
  std::optional<at::Tensor> bias;
  // If scales and shifts have changed the bias, its size in the model. Only that can hint at offsets.
  std::optional<double> unfoldedBiasSize;
  int64_t channelAxis = 0;
  int64_t groups = 1;
  // A convolution that is a linear layer over the channels of each pixel.
  bool isPointwise = false;
  // Empty if there is no static scale for the layer's input.
  std::optional<QParams> input;
  // Set if the layer is not to be quantized, whatever the caller would prefer.
  std::optional<std::string> whyFloat;
  // The layer whose result this one alone reads, if at most a clamp about zero stands between them. A
  // factor of at least 1 per channel can then move from this weight to that one.
  std::optional<size_t> producer;
  InputSource source = InputSource::Other;
  // The greatest among its twins.
  Exposure exposure = Exposure::Shielded;
};

// The value of Layer::whyFloat. `whyNoRange` says why the layer has no `input`, if it has none.
std::optional<std::string> reasonForFloat(const Layer& layer, const std::string& whyNoRange,
                                          bool isTrained = false);

}  // namespace jitquant::passes
