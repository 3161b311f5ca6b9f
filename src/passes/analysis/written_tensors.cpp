#include "passes/analysis/written_tensors.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

namespace jitquant::passes {

std::unordered_set<const Value*> writtenTensors(const GraphPtr& graph) {
  const torch::jit::AliasDb aliases(graph);
  std::unordered_set<const Value*> written;
  for (Node* node : allNodes(graph)) {
    for (const Value* input : node->inputs()) {
      if (isTensor(input) && aliases.hasWriters(input)) written.insert(input);
    }
    for (const Value* output : node->outputs()) {
      if (isTensor(output) && aliases.hasWriters(output)) written.insert(output);
    }
  }
  return written;
}

}  // namespace jitquant::passes
