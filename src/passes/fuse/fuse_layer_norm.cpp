#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/analysis/tensor_facts.h"
#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

bool comesFromOperator(const Value* value) {
  const OpTraits& traits = traitsOf(value->node());
  return traits.permutes ? comesFromOperator(value->node()->input(0)) : traits.givesFloat32;
}

bool goesToOperator(const Use& use) {
  if (use.user->kind() == jq::pack_tokens)
    return std::ranges::any_of(use.user->output()->uses(), goesToOperator);
  return traitsOf(use.user).demandsFloat32 && isArgument(use, "x");
}

bool isFusableSum(Node* node) { return isPlainSum(node) && !staysFloat(node); }

// A norm with a float32 weight refuses doubles, and a sum with float32 is at least that wide.
bool followsOperator(Node* norm, const Facts& facts) {
  Node* source = norm->input(0)->node();
  return facts[argument(norm, "weight")].isFloat32 &&
         (comesFromOperator(norm->input(0)) ||
          (isFusableSum(source) && std::ranges::any_of(source->inputs(), comesFromOperator)));
}

Node* quantizerAfter(Node* norm) {
  for (const Use& use : norm->output()->uses()) {
    if (use.user->kind() == jq::quantize_rows && goesToOperator(use) &&
        use.user->owningBlock() == norm->owningBlock() && !mayWriteBetween(norm, use.user)) {
      return use.user;
    }
  }
  return nullptr;
}

// The fused op wants x in float32.
Arguments summands(Node* norm, const Facts& facts) {
  Node* sum = norm->input(0)->node();
  if (isFusableSum(sum) && soleUser(sum->output()) == norm && !mayWriteBetween(sum, norm)) {
    for (const size_t side : {0, 1}) {
      if (facts[sum->input(side)].isFloat32)
        return {{"x", sum->input(side)}, {"residual", sum->input(1 - side)}};
    }
  }
  return {{"x", norm->input(0)}, {"residual", IValue()}};
}

void fuseNorm(Node* norm, Facts& facts) {
  const WithInsertPoint guard(norm);
  Arguments arguments = summands(norm, facts).take(norm, {"weight", "bias", "eps"});
  Node* quantizer = quantizerAfter(norm);
  if (quantizer != nullptr) {
    // The constants are repeated, since their nodes stand after the norm.
    for (const char* name : {"rotate", "shift", "gain", "bits"})
      arguments.add({{name, torch::jit::toIValue(argument(quantizer, name)).value_or(IValue())}});
  }
  Node* fused = insertCall(*norm->owningGraph(),
                           quantizer != nullptr ? jq::layer_norm_quantize : jq::layer_norm, arguments);
  fused->setSourceRange(norm->sourceRange());
  facts.inherit(fused->output(0), norm->output());
  norm->output()->replaceAllUsesWith(fused->output(0));
  for (size_t i = 1; i < fused->outputs().size(); ++i)
    quantizer->output(i - 1)->replaceAllUsesWith(fused->output(i));
}

}  // namespace

void fuseLayerNorm(const GraphPtr& graph) {
  const std::vector<Node*> norms = c10::filter(allNodes(graph), [](const Node* node) {
    return node->kind() == aten::layer_norm && !staysFloat(node) &&
           listLength(argument(node, "normalized_shape")) == 1;
  });
  if (norms.empty()) return;
  Facts facts(graph);
  for (Node* norm : norms) {
    if (followsOperator(norm, facts) || std::ranges::any_of(norm->output()->uses(), goesToOperator))
      fuseNorm(norm, facts);
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
