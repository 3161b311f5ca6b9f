#include <ATen/ops/zeros.h>

#include "passes/analysis/stored_values.h"
#include "passes/ir/attribute_names.h"
#include "passes/ir/calls.h"
#include "passes/ir/script.h"
#include "passes/training/passes.h"

namespace jitquant::passes {
namespace {

// `and` is a branch, which folds away in eval mode.
constexpr const char* kFreezingSource = R"(
def is_free(frozen):
    return not bool(frozen)

def both(training: bool, is_free: bool):
    return training and is_free
)";

// Instance norms have the same buffers, and are not frozen.
bool isBatchNormWithStatistics(const Module& module) {
  const auto name = module.type()->name();
  return name && name->name().starts_with("BatchNorm") && module.attr("running_var", IValue()).isTensor();
}

// A batch norm module also asks its flag whether to count the batch, and to refuse one of a single value.
bool branchesOnFlagOfNorm(const Module& module, Node* node) {
  if (node->kind() != prim::If) return false;
  const auto flag = findAttribute(module, node->input(0)->node());
  return flag && flag->name == "training" && isBatchNormWithStatistics(flag->owner.module);
}

// The uses of a training flag that freezing overrules.
std::vector<Use> flagsToOverrule(const Module& module, const GraphPtr& graph) {
  StoredValues stored(module, graph);
  std::vector<Use> flags;
  for (Node* node : allNodes(graph)) {
    if (branchesOnFlagOfNorm(module, node)) flags.emplace_back(node, 0);
    if (node->kind() == aten::batch_norm && numberArgument(node, "training") != 0.0 &&
        stored.tensor(argument(node, "running_var"))) {
      flags.push_back(argumentUse(node, "training"));
    }
  }
  return flags;
}

}  // namespace

void makeBatchNormFreezable(Module& module) {
  static const Script freezing(kFreezingSource);
  module.attr(kObservers).toModule().register_buffer(kBatchNormFrozen, at::zeros({1}, at::kByte));
  for (const GraphPtr& graph : graphsOf(module)) {
    // Read once for each call, since on an accelerator the read waits for the device.
    Value* isFree = nullptr;
    for (const Use& flag : flagsToOverrule(module, graph)) {
      if (isFree == nullptr) {
        const WithInsertPoint atStart(graph->block()->nodes().front());
        Value* holder = graph->insertGetAttr(graph->inputs().front(), kObservers);
        isFree = freezing.insert(*graph, "is_free", {graph->insertGetAttr(holder, kBatchNormFrozen)}).front();
      }
      const WithInsertPoint guard(flag.user);
      Value* training = flag.user->input(flag.offset);
      flag.user->replaceInput(flag.offset, freezing.insert(*graph, "both", {training, isFree}).front());
    }
  }
}

}  // namespace jitquant::passes
