#include <map>

#include "passes/ir/attribute_names.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

struct Prepack {
  Symbol op;
  Arguments arguments;
};

Prepack int8Prepack(Symbol op, const Int8Weight& weight) {
  return {op,
          {{"weight", weight.values},
           {"scales", weight.scales},
           {"zero_points", weight.zeroPoints},
           {"bias", weight.bias}}};
}

Prepack prepackFor(Node* node, const WeightFormat& format) {
  const auto withGeometry = [&](Prepack prepack) {
    prepack.arguments.takeShared(node, prepack.op);
    return prepack;
  };
  const auto inOwnShape = [&](const Int8Weight& weight) {
    return withGeometry(int8Prepack(findRecord(node)->packing.prepack, weight));
  };
  return std::visit(
      Overloaded{
          [](const KeepFloat&) -> Prepack { TORCH_INTERNAL_ASSERT(false, "a float weight is not packed"); },
          [](const Fp16& fp16) {
            return Prepack{jq::linear_fp16_prepack, {{"weight", fp16.weight}, {"bias", fp16.bias}}};
          },
          [&](const StaticInt8& int8) { return inOwnShape(int8.weight); },
          [&](const SampleInt8& int8) { return inOwnShape(int8.weight); },
          [&](const WinogradInt8& winograd) {
            return withGeometry(int8Prepack(jq::conv2d_winograd_prepack, winograd.weight));
          },
          [](const DynamicInt8& int8) { return int8Prepack(jq::linear_prepack, int8.weight); },
          [&](const TableRows& rows) {
            return Prepack{jq::embedding_prepack, Arguments{{"bits", rows.bits}}.take(node, {"weight"})};
          }},
      format);
}

// Equal for calls with the same tensors and equal other arguments.
using PackingKey = std::tuple<Symbol, std::vector<TensorIdentity>, std::vector<std::vector<int64_t>>>;

PackingKey keyOfPacking(Symbol op, const torch::jit::Stack& arguments) {
  std::vector<TensorIdentity> tensors;
  std::vector<std::vector<int64_t>> numbers;
  for (const IValue& given : arguments) {
    if (given.isTensor() || given.isNone()) {
      tensors.push_back(identityOf(given.toOptional<at::Tensor>()));
    } else {
      numbers.push_back(given.isInt() ? std::vector{given.toInt()} : given.toIntVector());
    }
  }
  return {op, tensors, numbers};
}

}  // namespace

void packWeights(Module& module, const std::vector<LayerChoice>& choices) {
  std::map<PackingKey, std::string> attributes;
  const auto pack = [&](const Prepack& prepack) {
    torch::jit::Stack stack = constantStack(prepack.op, prepack.arguments);
    const auto [entry, isNew] = attributes.try_emplace(
        keyOfPacking(prepack.op, stack), kPackedWeightPrefix + std::to_string(attributes.size()));
    if (isNew) {
      const IValue packed = runOperator(prepack.op, std::move(stack));
      module.register_attribute(entry->second, packed.type(), packed);
    }
    return entry->second;
  };
  for (Node* node : allNodes(module)) {
    if (!node->hasAttribute(key::layers()) || schemeOf(node) == Scheme::Float) continue;
    node->ss_(key::packed(), c10::fmap(layerIdsOf(node), [&](int64_t id) {
                return pack(prepackFor(node, choices[id].format));
              }));
  }
}

std::vector<Value*> insertPackedWeights(Node* node) {
  Graph& graph = *node->owningGraph();
  return c10::fmap(node->ss(key::packed()), [&](const std::string& name) {
    return graph.insertGetAttr(graph.inputs().front(), name);
  });
}

}  // namespace jitquant::passes
