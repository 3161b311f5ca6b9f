#include <tuple>

#include "passes/selection/int8_values.h"
#include "passes/passes.h"
#include "passes/analysis/shared_uses.h"
#include "passes/training/training.h"

namespace jitquant::passes {
namespace {

Value* roundStatically(Graph& graph, Value* value, const QParams& params) {
  Value* quantized = insertOp(graph, "jitquant::quantize", {value, params.scale, params.zeroPoint});
  return insertOp(graph, "jitquant::dequantize", {quantized, params.scale, params.zeroPoint});
}

Value* roundToFp16(Graph& graph, Value* value) { return insertOp(graph, "jitquant::round_to_fp16", {value}); }

// Every user of `value` gets what `round` makes of it.
template <class Round>
void roundAtDefinition(Value* value, Round round) {
  // A copy, since rounding adds a use.
  const std::vector<Use> uses(value->uses().begin(), value->uses().end());
  const WithInsertPoint guard(value->node()->next());
  Value* rounded = round();
  for (const Use& use : uses) use.user->replaceInput(use.offset, rounded);
}

// How a layer wants its input. Tensors compare by identity.
struct InputSettings {
  Scheme scheme;
  std::optional<QParams> params;
  bool rotate;
  IValue shift, gain;

  explicit InputSettings(Node* layer)
      : scheme(schemeOf(layer)),
        params(scheme == Scheme::Static ? paramsOf({layer, 0}) : std::nullopt),
        rotate(layer->hasAttribute(key::rotate())),
        shift(layer->hasAttribute(key::shift()) ? layer->t(key::shift()) : IValue()),
        gain(layer->hasAttribute(key::gain()) ? layer->t(key::gain()) : IValue()) {}

  bool operator==(const InputSettings& other) const {
    return std::tie(scheme, params, rotate) == std::tie(other.scheme, other.params, other.rotate) &&
           shift.isSameIdentity(other.shift) && gain.isSameIdentity(other.gain);
  }

  Value* round(Graph& graph, Value* value) const {
    if (params) return roundStatically(graph, value, *params);
    if (scheme == Scheme::Fp16Static) return roundToFp16(graph, value);
    Node* rows = insertCall(graph, "jitquant::quantize_rows", {value, rotate, shift, gain});
    return insertOp(graph, "jitquant::dequantize_rows", {rows->output(0), rows->output(1)});
  }
};

// Uses that were rounded in training, and that nothing else will round: neither the producer nor a layer.
void roundOtherTrainedUses(const GraphPtr& graph, const std::unordered_map<Value*, QParams>& int8Values) {
  SharedUses<QParams> uses(graph);
  for (const auto& [use, params] : usesWithParams(graph)) {
    if (int8Values.contains(usedValue(use)) || schemeOf(use.user) == Scheme::Static) continue;
    uses.route(use, params, [&](Value* value) { return roundStatically(*graph, value, params); });
  }
}

void insertRounding(const GraphPtr& graph, bool isTrained) {
  const std::vector<Pattern> patterns = matchPatterns(graph);
  const auto int8Values = findInt8Values(patterns, isTrained);
  if (isTrained) roundOtherTrainedUses(graph, int8Values);
  SharedUses<InputSettings> uses(graph);

  for (const Pattern& pattern : patterns) {
    Node* layer = pattern.head;
    if (pattern.record->role != Role::Layer || schemeOf(layer) == Scheme::Fp16) continue;
    if (int8Values.contains(layer->input(0))) continue;
    const InputSettings settings(layer);
    uses.route({layer, 0}, settings, [&](Value* value) { return settings.round(*graph, value); });
  }
  for (const Pattern& pattern : patterns) {
    Value* result = pattern.output;
    if (const auto int8 = int8Values.find(result); int8 != int8Values.end()) {
      roundAtDefinition(result, [&] { return roundStatically(*graph, result, int8->second); });
    } else if (schemeOf(pattern.head) == Scheme::Fp16Static) {
      roundAtDefinition(result, [&] { return roundToFp16(*graph, result); });
    }
  }
}

}  // namespace

void insertQuantDequant(const GraphPtr& graph) { insertRounding(graph, /*isTrained=*/false); }
void insertTrainedQuantDequant(const GraphPtr& graph) { insertRounding(graph, /*isTrained=*/true); }

}  // namespace jitquant::passes
