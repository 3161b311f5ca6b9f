#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <array>

#include "passes/records/op_table.h"
#include "passes/passes.h"

namespace jitquant::passes {
namespace {

// Such a result is float32, as is the input of the ops that readsFloat32 accepts.
bool isResultOfFusedOp(const Value* value) {
  const Node* node = value->node();
  if (node->kind() == aten::permute || node->kind() == aten::transpose)
    return isResultOfFusedOp(node->input(0));
  return std::ranges::any_of(std::array{"linear", "linear_rows", "linear_fp16", "dequantize", "embedding",
                                        "embedding_tied", "embedding_fp16", "conv1d", "conv2d", "conv3d"},
                             [&](const char* op) { return is(node, std::string("jitquant::") + op); });
}

bool readsFloat32(const Use& use) {
  return use.offset == 0 && (is(use.user, "jitquant::quantize_rows") || is(use.user, "jitquant::quantize") ||
                             is(use.user, "jitquant::linear_fp16"));
}

bool isFusableSum(Node* node) { return isPlainSum(node) && !staysFloat(node); }

// A norm with a float32 weight refuses doubles, and a sum with float32 is at least that wide.
bool followsFusedOp(Node* norm) {
  const auto weight = constantTensor(norm->input(2));
  Node* source = norm->input(0)->node();
  return weight && weight->scalar_type() == at::kFloat &&
         (isResultOfFusedOp(norm->input(0)) ||
          (isFusableSum(source) && std::ranges::any_of(source->inputs(), isResultOfFusedOp)));
}

Node* quantizerAfter(Node* norm) {
  for (const Use& use : norm->output()->uses()) {
    if (use.offset == 0 && is(use.user, "jitquant::quantize_rows") &&
        use.user->owningBlock() == norm->owningBlock() && !mayWriteBetween(norm, use.user)) {
      return use.user;
    }
  }
  return nullptr;
}

// x and the residual. The fused op wants x in float32.
std::vector<NamedValue> summands(Node* norm) {
  Node* sum = norm->input(0)->node();
  if (isFusableSum(sum) && soleUser(sum->output()) == norm && !mayWriteBetween(sum, norm)) {
    for (const size_t side : {0, 1}) {
      if (isResultOfFusedOp(sum->input(side))) return {sum->input(side), sum->input(1 - side)};
    }
  }
  return {norm->input(0), IValue()};
}

void fuseNorm(Node* norm) {
  Graph& graph = *norm->owningGraph();
  const WithInsertPoint guard(norm);
  std::vector<NamedValue> arguments = summands(norm);
  arguments.insert(arguments.end(), {norm->input(2), norm->input(3), norm->input(4)});
  Node* quantizer = quantizerAfter(norm);
  if (quantizer != nullptr) {
    // The constants are repeated, since their nodes stand after the norm.
    for (const Value* setting : quantizer->inputs().slice(1))
      arguments.emplace_back(torch::jit::toIValue(setting).value_or(IValue()));
  }
  Node* fused = insertCall(
      graph, quantizer != nullptr ? "jitquant::layer_norm_quantize" : "jitquant::layer_norm", arguments);
  fused->setSourceRange(norm->sourceRange());
  norm->output()->replaceAllUsesWith(fused->output(0));
  for (size_t i = 1; i < fused->outputs().size(); ++i)
    quantizer->output(i - 1)->replaceAllUsesWith(fused->output(i));
}

}  // namespace

void fuseLayerNorm(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (node->kind() != aten::layer_norm || staysFloat(node) || listLength(node->input(1)) != 1) continue;
    if (followsFusedOp(node) || std::ranges::any_of(node->output()->uses(), readsFloat32)) fuseNorm(node);
  }
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
