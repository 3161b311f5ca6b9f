#include <torch/csrc/jit/api/function_impl.h>

#include "passes/canonicalize/passes.h"
#include "passes/ir/attribute_names.h"
#include "passes/ir/calls.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

std::string describe(const std::string& path) { return path.empty() ? "the model" : "'" + path + "'"; }

// Tracing writes the training flag into a module's own graph as a literal. Scripted code passes it
// to a function of torch.nn.functional, so dropout that is meant to stay on is not mistaken for it.
bool wasTracedInTraining(Node* node) {
  if (traitsOf(node).isDropout)
    return numberArgument(node, "train") == 1.0 && numberArgument(node, "p") != 0.0;
  return node->kind() == aten::batch_norm && numberArgument(node, "training") == 1.0 &&
         !isOmitted(node, "running_mean");
}

void checkGraph(const GraphPtr& graph, const std::string& path) {
  for (Node* node : allNodes(graph)) {
    const std::string op = node->kind().toQualString();
    TORCH_CHECK_VALUE(!isOwnOperator(node->kind()) && !op.starts_with("quantized::"), describe(path),
                      " is already quantized: it calls ", op, ". Start from the float model.");
    TORCH_CHECK_VALUE(!wasTracedInTraining(node), describe(path), " was traced in training mode: its ", op,
                      " is active whatever .eval() says. Call .eval() on the model, then trace it again.");
  }
}

void check(const Module& module, bool mayBeTraining) {
  TORCH_CHECK_VALUE(
      !module.hasattr(kObservers),
      "the model is already prepared. Calibrate and convert it, or start from the float model.");
  TORCH_CHECK_VALUE(!module.hasattr(kLayerNotes),
                    "the model is already quantized. Start from the float model.");
  for (const auto& [path, part] : module.named_modules()) {
    TORCH_CHECK_VALUE(mayBeTraining || !part.attr("training", false).toBool(), describe(path),
                      " is in training mode. Call .eval() on the model first.");
    for (const auto& method : part.get_methods()) checkGraph(method.graph(), path);
  }
  for (const auto& [path, value] : module.named_attributes()) {
    TORCH_CHECK_VALUE(!value.isTensor() || !value.toTensor().defined() || value.toTensor().is_cpu(), "'",
                      path, "' is on ", value.toTensor().device(),
                      ", and quantized models run on the CPU. Call .cpu() on the model first.");
  }
}

}  // namespace

void checkFloatModel(const Module& module) { check(module, /*mayBeTraining=*/false); }

void checkTrainableModel(const Module& module) {
  check(module, /*mayBeTraining=*/true);
  TORCH_CHECK_VALUE(module.parameters().size() > 0,
                    "the model has no parameters to train. Freezing removes them: pass it as it was before.");
}

}  // namespace jitquant::passes
