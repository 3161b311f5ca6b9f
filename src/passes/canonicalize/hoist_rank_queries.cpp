#include <algorithm>

#include "passes/analysis/batches.h"
#include "passes/canonicalize/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {

void protectRankChecks(const GraphPtr& graph) {
  for (Node* conv : c10::filter(allNodes(graph), isConvolution)) {
    const auto uses = conv->output()->uses();
    if (demandsBatch(conv)) {
      conv->i_(batchedKey(), 1);
    } else if (std::ranges::any_of(uses,
                                   [](const Use& use) { return use.user->kind() == aten::batch_norm; })) {
      for (const Use& use : uses) {
        if (use.user->kind() == aten::dim) use.user->replaceInput(0, beforeConvolutions(conv->output()));
      }
    }
  }
}

void hoistRankQueries(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->kind() != aten::dim) continue;
    for (Node* source = node->input()->node(); keepsRank(source); source = node->input()->node()) {
      node->replaceInput(0, source->input(0));
      if (hasRole(source, Role::Layer) && !isConvolution(node->input()->node())) break;
    }
  }
}

}  // namespace jitquant::passes
