#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "passes/passes.h"

namespace jitquant::passes {
namespace {

// Static layers take (x, x_scale, x_zero_point, packed weight, ...), where x may be float.
bool isStaticLayerOf(Node* user, const Value* quantized) {
  return user->inputs().size() > 3 && user->input(0) == quantized &&
         user->input(3)->type()->kind() == c10::TypeKind::ClassType;
}

}  // namespace

void fuseInputQuantization(const GraphPtr& graph) {
  std::vector<std::pair<Node*, Node*>> pairs;
  for (Node* node : allNodes(graph)) {
    if (!is(node, "jitquant::quantize") && !is(node, "jitquant::quantize_rows")) continue;
    Node* user = soleUser(node->output(0));
    if (user != nullptr && !mayWriteBetween(node, user)) pairs.emplace_back(node, user);
  }
  for (const auto& [quantizer, user] : pairs) {
    if (is(user, "jitquant::linear_rows") && is(quantizer, "jitquant::quantize_rows")) {
      std::vector<NamedValue> arguments{quantizer->input(0), user->input(2)};
      appendInputs(arguments, quantizer, 1);
      appendInputs(arguments, user, 3);
      replaceNode(user, "jitquant::linear_dynamic", arguments);
    } else if (isStaticLayerOf(user, quantizer->output(0))) {
      user->replaceInput(0, quantizer->input(0));
    }
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
