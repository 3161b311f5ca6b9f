// What passes tell later passes. It is kept in node attributes, so it shows in printed IR, follows
// a node when the graph is copied, and is not saved.
#pragma once

#include "passes/ir/ir.h"

namespace jitquant::passes {

struct QParams {
  double scale;
  int64_t zeroPoint;  // of uint8

  bool operator==(const QParams&) const = default;
};

enum class Scheme : uint8_t { Float, Static, Dynamic, Fp16, Fp16Static };

namespace key {
// The module that an op came from.
inline Symbol path() { return Symbol::attr("path"); }
// The same for every copy of an op in the model's methods that call one another.
inline Symbol origin() { return Symbol::attr("origin"); }
// Names of the observers that watched a layer, and an op's input.
inline Symbol layerObserver() { return Symbol::attr("layer_observer"); }
inline Symbol observer(size_t input) { return Symbol::attr("observer" + std::to_string(input)); }
// A dynamic layer's arguments to quantize_rows.
inline Symbol rotate() { return Symbol::attr("rotate"); }
inline Symbol shift() { return Symbol::attr("shift"); }
inline Symbol gain() { return Symbol::attr("gain"); }
// Set on a convolution whose weight is in Winograd form. aten::conv2d cannot run it.
inline Symbol winograd() { return Symbol::attr("winograd"); }
// Set on a convolution whose float weight was channels-last, as its output then is.
inline Symbol channelsLast() { return Symbol::attr("channels_last"); }
// Set on an op whose qconfig leaves it alone. No pass may change how it rounds.
inline Symbol staysFloat() { return Symbol::attr("stays_float"); }
// The ops that were folded into a layer's weight.
inline Symbol folded() { return Symbol::attr("folded"); }
// The paths of the layers that were merged into this one.
inline Symbol mergedPaths() { return Symbol::attr("merged_paths"); }
}  // namespace key

inline bool staysFloat(const Node* node) { return node->hasAttribute(key::staysFloat()); }

// Whether a layer is to be quantized, as far as convert has decided so far.
inline bool isQuantizedLayer(const Node* node) {
  return node->hasAttribute(key::layerObserver()) && !staysFloat(node);
}

std::string pathOf(const Node* node);

const char* schemeName(Scheme scheme);
Scheme schemeOf(const Node* node);
void setScheme(Node* node, Scheme scheme);

// What calibration chose for one use of a value.
std::optional<QParams> paramsOf(const Use& use);
void setParams(const Use& use, QParams params);

}  // namespace jitquant::passes
