#include "passes/layers/weights.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

struct Unpacked {
  Value* weight;
  Value* bias;  // null for a table that is stored by rows
};

Unpacked insertUnpacking(Node* node, Value* packed) {
  Graph& graph = *node->owningGraph();
  const OpRecord& record = *findRecord(node);
  const auto unpack = [&](Symbol op) { return insertCall(graph, op, {{"packed", packed}})->outputs(); };
  const Format format = formatOf(node);
  if (format == Format::TableRows) return {unpack(jq::embedding_unpack).front(), nullptr};
  if (format == Format::Fp16) {
    const auto parts = unpack(jq::linear_fp16_unpack);
    return {insertAten(graph, aten::to, {parts.front(), IValue(at::kFloat)}), parts.back()};
  }
  const Symbol plain = record.role == Role::Layer ? record.packing.unpack : jq::linear_unpack;
  const auto parts = unpack(format == Format::Winograd ? jq::conv2d_winograd_unpack : plain);
  Node* weight = insertCall(
      graph, jq::dequantize_per_channel,
      {{"q", parts[0]}, {"scales", parts[1]}, {"zero_points", parts[2]}, {"axis", record.channelAxis}});
  return {weight->output(), parts.back()};
}

// The weight of a linear layer that the table is tied to was divided by the gain, and then rotated.
void replaceTable(Node* lookup, Value* table) {
  Graph& graph = *lookup->owningGraph();
  const RowRounding rounding = rowRoundingOf(lookup);
  if (rounding.rotate) table = insertCall(graph, jq::rotate, {{"x", table}})->output();
  if (rounding.gain) table = insertAten(graph, aten::mul, {table, IValue(rounding.gain)});
  setArgument(lookup, "weight", table);
}

// Biases are not rounded, so they stay the constants that they were.
void replaceRecurrentWeights(Node* node, const std::vector<Unpacked>& weights) {
  Graph& graph = *node->owningGraph();
  auto next = weights.begin();
  if (findRecord(node)->isCell) {
    for (const auto& [name, biasName] : kCellWeights) setArgument(node, name, next++->weight);
    return;
  }
  std::vector<Value*> parameters;
  for (const at::Tensor& tensor : recurrentParameters(node))
    parameters.push_back(tensor.dim() == 1 ? graph.insertConstant(tensor) : next++->weight);
  setArgument(node, "params", insertList(graph, parameters));
}

}  // namespace

void unpackWeights(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!node->hasAttribute(key::packed())) continue;
    const WithInsertPoint guard(node);
    const auto weights =
        c10::fmap(insertPackedWeights(node), [&](Value* packed) { return insertUnpacking(node, packed); });
    if (hasRole(node, Role::Recurrent)) {
      replaceRecurrentWeights(node, weights);
    } else if (hasRole(node, Role::Lookup)) {
      replaceTable(node, weights.front().weight);
    } else {
      setArgument(node, "weight", weights.front().weight);
      setArgument(node, "bias", weights.front().bias);
    }
  }
}

}  // namespace jitquant::passes
