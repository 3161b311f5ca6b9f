#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {

void fuseInputQuantization(const GraphPtr& graph) {
  std::vector<std::pair<Node*, Node*>> pairs;
  for (Node* node : allNodes(graph)) {
    if (node->kind() != jq::quantize && node->kind() != jq::quantize_rows) continue;
    Node* user = soleUser(node->output(0));
    if (user != nullptr && !mayWriteBetween(node, user)) pairs.emplace_back(node, user);
  }
  for (const auto& [quantizer, user] : pairs) {
    if (user->kind() == jq::linear_rows && quantizer->kind() == jq::quantize_rows) {
      replaceWithCall(
          user, jq::linear_dynamic,
          Arguments().takeShared(quantizer, jq::linear_dynamic).takeShared(user, jq::linear_dynamic));
    } else if (traitsOf(user).isStaticLayer && argument(user, "x") == quantizer->output(0)) {
      setArgument(user, "x", argument(quantizer, "x"));
      const WithInsertPoint guard(user);
      setArgument(user, "takes_float", graph->insertConstant(true));
    }
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
