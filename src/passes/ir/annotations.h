// What passes tell later passes. It is kept in node attributes, so it shows in printed IR, follows
// a node when the graph is copied, and is not saved.
#pragma once

#include <algorithm>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

struct QParams {
  double scale;
  int64_t zeroPoint;  // of uint8

  bool operator==(const QParams&) const = default;

  // Of the end of its range that lies further from zero.
  double magnitude() const { return scale * static_cast<double>(std::max(zeroPoint, UINT8_MAX - zeroPoint)); }
};

// How a dynamic layer rounds each row of its input: the arguments of jitquant::quantize_rows.
struct RowRounding {
  bool rotate = false;
  std::optional<at::Tensor> shift = std::nullopt, gain = std::nullopt;
  int64_t bits = 8;

  // Tensors compare by identity.
  bool operator==(const RowRounding& other) const;
};

// What a convolution needs to run a sample that its calibrated scales do not fit.
struct Refit {
  // The part of the bias that makes up for rounding inputs like those of calibration.
  std::optional<at::Tensor> correction = std::nullopt;
  // Factors that are folded into the weight, and by which the bounds of a clamp after it should have grown.
  std::optional<at::Tensor> outputGains = std::nullopt;
  // The mean of each channel of those inputs, and their mean magnitude.
  std::optional<at::Tensor> inputMeans = std::nullopt;
  double inputMagnitude = 0;
  // The mean difference between two of their pixels in one channel. 0 if it is not known.
  double inputContrast = 0;
  // What rounding took from the weight, as int8 of the same shape, and its scales. Both or neither.
  std::optional<at::Tensor> remainder = std::nullopt, remainderScales = std::nullopt;
};

// How a layer treats its input.
enum class Scheme : uint8_t { Float, Static, Dynamic, Fp16, Fp16Static };

// How a layer's packed weight is stored.
enum class Format : uint8_t { Int8, Winograd, Fp16, TableRows };

namespace key {
// ---- from prepare on
// The module that an op came from.
inline Symbol path() { return Symbol::attr("path"); }
// The same for every copy of an op in the model's methods that call one another.
inline Symbol origin() { return Symbol::attr("origin"); }
// Set on an op whose qconfig leaves it alone. No pass may change how it rounds.
inline Symbol staysFloat() { return Symbol::attr("stays_float"); }
// The ops that were folded into a layer's weight.
inline Symbol folded() { return Symbol::attr("folded"); }
// In training, tells an op from all others of the model, and is the same in a copy of the model.
inline Symbol site() { return Symbol::attr("site"); }

// ---- from analyze on
// Names of the observers that watched a layer, and an op's input.
inline Symbol layerObserver() { return Symbol::attr("layer_observer"); }
inline Symbol observer(size_t input) { return Symbol::attr("observer" + std::to_string(input)); }
// How many batch norms may still be folded into a layer: as many as its weight was trained with.
inline Symbol normsToFold() { return Symbol::attr("norms_to_fold"); }
// The `sizeOfBias` that a layer had before scales and shifts were folded into it.
inline Symbol unfoldedBiasSize() { return Symbol::attr("unfolded_bias_size"); }
// The paths of the layers that were merged into this one.
inline Symbol mergedPaths() { return Symbol::attr("merged_paths"); }
// The ids of an op's layers in the plan, one for each weight. An op with weights has this or an obstacle.
inline Symbol layers() { return Symbol::attr("layers"); }
inline Symbol obstacle() { return Symbol::attr("obstacle"); }

// ---- from lower on
// The attributes that hold an op's packed weights.
inline Symbol packed() { return Symbol::attr("packed"); }
// What was taken off the input of a static layer.
inline Symbol inputShift() { return Symbol::attr("input_shift"); }
// Set on a product with a constant per channel, if the layer before it can apply that.
inline Symbol outputGains() { return Symbol::attr("output_gains"); }
}  // namespace key

inline bool staysFloat(const Node* node) { return node->hasAttribute(key::staysFloat()); }

// Whether a layer is to be quantized, as far as has been decided so far.
inline bool isQuantizedLayer(const Node* node) {
  return node->hasAttribute(key::layerObserver()) && !staysFloat(node);
}

std::string pathOf(const Node* node);

// Empty for an op that has no layer in the plan.
std::vector<int64_t> layerIdsOf(const Node* node);

const char* schemeName(Scheme scheme);
// Until applyChoices, it says only whether the layer may become static.
Scheme schemeOf(const Node* node);
void setScheme(Node* node, Scheme scheme);

// Of an op whose scheme is not Float.
Format formatOf(const Node* node);
void setFormat(Node* node, Format format);

RowRounding rowRoundingOf(const Node* node);
void setRowRounding(Node* node, const RowRounding& rounding);

// Empty unless the layer's scales are only a first guess.
std::optional<Refit> refitOf(const Node* node);
void setRefit(Node* node, const Refit& refit);

// A static layer with no parameters for its input finds them for each sample.
bool roundsBySample(Node* node);

// What calibration or training chose for one use of a value.
std::optional<QParams> paramsOf(const Use& use);
void setParams(const Use& use, QParams params);
void clearParams(const Use& use);

// In execution order.
std::vector<std::pair<Use, QParams>> usesWithParams(const GraphPtr& graph);

}  // namespace jitquant::passes
