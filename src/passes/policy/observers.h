// The modules that the caller provides to watch or to round a model's tensors, and how it reads them.
#pragma once

#include <functional>
#include <variant>

#include "passes/policy/layer.h"

namespace jitquant::passes {

// A convolution's kernel size, stride, padding and dilation. Empty for other layers, or if unknown.
using Window = std::vector<std::vector<int64_t>>;

// Observers are modules. `forward(x)` returns x and notes what it saw; `commit()` keeps those notes
// when the model's method returns, and `begin()` drops the notes of a call that raised.
struct ObserverFactory {
  // Watches the input of a layer.
  std::function<Module(const LayerInfo&, const Window&)> layer;
  // Watches a tensor that may get a static scale.
  std::function<Module(const std::string& path, const Settings&)> activation;
};

using Interval = std::pair<double, double>;
using Shape = std::vector<int64_t>;

// Fake quantizers are modules too.
struct QuantizerFactory {
  // `forward(x)` rounds a dynamic input. `round_weight(w)`, `round_weights(list)` and
  // `round_folded(w, variance, eps, gamma)` round weights. `weight` is the shape, and is empty for a
  // recurrent op. It is absent if the layer will stay in float, and nothing is then to be rounded.
  std::function<Module(const LayerInfo&, int64_t channelAxis, const std::optional<Shape>& weight)> layer;
  // `forward(x)` rounds x. `bounds` are known if it comes from an op such as sigmoid.
  std::function<Module(const std::string& path, const Settings&, const std::optional<Interval>& bounds)>
      activation;
};

// The levels of uint8 that an activation takes.
struct Range {
  QParams params;
  // Less than 255 if it was trained with fewer bits.
  int64_t highestLevel = UINT8_MAX;
};

// What an activation's observer or quantizer has settled on, or else why it has nothing.
using RangeOrReason = std::variant<Range, std::string>;
using RangeReader = std::function<RangeOrReason(const Module& observer)>;

}  // namespace jitquant::passes
