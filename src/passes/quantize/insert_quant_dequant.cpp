#include "passes/analysis/shared_uses.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

Value* roundStatically(Value* value, const QParams& params) {
  Graph& graph = *value->owningGraph();
  const Arguments given{{"scale", params.scale}, {"zero_point", params.zeroPoint}};
  Node* quantize = insertCall(graph, jq::quantize, Arguments(given).add({{"x", value}}));
  return insertCall(graph, jq::dequantize, Arguments(given).add({{"q", quantize->output()}}))->output();
}

Value* roundByRows(Value* value, const RowRounding& rounding) {
  Graph& graph = *value->owningGraph();
  Node* rows = insertCall(graph, jq::quantize_rows,
                          {{"x", value},
                           {"rotate", rounding.rotate},
                           {"shift", rounding.shift},
                           {"gain", rounding.gain},
                           {"bits", rounding.bits}});
  return insertCall(graph, jq::dequantize_rows, {{"q", rows->output(0)}, {"row_params", rows->output(1)}})
      ->output();
}

struct ToFp16 {
  bool operator==(const ToFp16&) const = default;
};

using Rounding = std::variant<QParams, RowRounding, ToFp16>;

Value* insertRounding(Value* value, const Rounding& rounding) {
  if (const auto* params = std::get_if<QParams>(&rounding)) return roundStatically(value, *params);
  if (const auto* rows = std::get_if<RowRounding>(&rounding)) return roundByRows(value, *rows);
  return insertCall(*value->owningGraph(), jq::round_to_fp16, {{"x", value}})->output();
}

// Empty for a layer that takes its input as it is.
std::optional<Rounding> roundingOfInput(Node* layer) {
  switch (schemeOf(layer)) {
    case Scheme::Static:
      return paramsOf({layer, 0});
    case Scheme::Dynamic:
      return rowRoundingOf(layer);
    case Scheme::Fp16Static:
      return ToFp16();
    default:
      return std::nullopt;
  }
}

void roundForAllUsers(Value* value, const Rounding& rounding) {
  // A copy, since rounding adds a use.
  const std::vector<Use> uses(value->uses().begin(), value->uses().end());
  const WithInsertPoint guard(value->node()->next());
  Value* rounded = insertRounding(value, rounding);
  for (const Use& use : uses) use.user->replaceInput(use.offset, rounded);
}

}  // namespace

void insertQuantDequant(const GraphPtr& graph, const Selection& selection) {
  SharedUses<Rounding> uses(graph);
  const auto roundUse = [&](const Use& use, const Rounding& rounding) {
    uses.route(use, rounding, [&](Value* value) { return insertRounding(value, rounding); });
  };
  for (const auto& [use, params] : selection.trainedUses) roundUse(use, params);
  for (const Pattern& pattern : selection.patterns) {
    if (pattern.record->role != Role::Layer || selection.int8Values.contains(pattern.head->input(0)))
      continue;
    if (const auto rounding = roundingOfInput(pattern.head)) roundUse({pattern.head, 0}, *rounding);
  }

  for (const Pattern& pattern : selection.patterns) {
    if (schemeOf(pattern.head) == Scheme::Fp16Static) roundForAllUsers(pattern.output, ToFp16());
  }
  for (Node* node : allNodes(graph)) {
    for (Value* result : node->outputs()) {
      const auto int8 = selection.int8Values.find(result);
      if (int8 != selection.int8Values.end()) roundForAllUsers(result, int8->second);
    }
  }
}

}  // namespace jitquant::passes
