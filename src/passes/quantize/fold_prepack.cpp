#include <torch/csrc/jit/ir/constants.h>

#include <map>
#include <sstream>

#include "passes/quantize/layer_notes.h"
#include "passes/passes.h"

namespace jitquant::passes {
namespace {

bool isPrepack(const Node* node) {
  const std::string op = node->kind().toQualString();
  return op.starts_with("jitquant::") && op.ends_with("_prepack");
}

// Equal for calls with the very same tensors and equal other arguments.
std::string signature(const Node* node, const torch::jit::Stack& arguments) {
  std::ostringstream text;
  text << node->kind().toQualString();
  for (const IValue& argument : arguments) {
    if (argument.isTensor()) {
      text << " " << placeholderOf(argument.toTensor());
    } else {
      text << " " << argument;
    }
  }
  return text.str();
}

}  // namespace

void foldPrepack(Module& module) {
  std::map<std::string, std::string> attributes, byPlaceholder;
  for (const GraphPtr& graph : graphsOf(module)) {
    for (Node* node : allNodes(graph)) {
      if (!isPrepack(node)) continue;
      torch::jit::Stack stack;
      for (const Value* input : node->inputs())
        stack.push_back(torch::jit::toIValue(input).value_or(IValue()));
      const auto [entry, isNew] = attributes.try_emplace(
          signature(node, stack), "_packed_weight_" + std::to_string(attributes.size()));
      if (isNew) {
        byPlaceholder.emplace(placeholderOf(stack.front().toTensor()), entry->second);
        node->getOperation()(stack);
        module.register_attribute(entry->second, node->output()->type(), stack.front());
      }
      const WithInsertPoint guard(node);
      node->output()->replaceAllUsesWith(graph->insertGetAttr(graph->inputs().front(), entry->second));
    }
  }
  namePackedWeights(module.attr(kLayerNotes, LayerNotes()).to<LayerNotes>(), byPlaceholder);
}

}  // namespace jitquant::passes
