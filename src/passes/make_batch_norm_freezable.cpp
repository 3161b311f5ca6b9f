#include <ATen/ops/zeros.h>

#include "passes/passes.h"
#include "passes/script.h"
#include "passes/stored_values.h"
#include "passes/training.h"

namespace jitquant::passes {
namespace {

// `and` is a branch, which folds away in eval mode.
constexpr const char* kFreezingSource = R"(
def is_free(frozen):
    return not bool(frozen)

def both(training: bool, is_free: bool):
    return training and is_free
)";

constexpr size_t kTrainingInput = 5;

}  // namespace

void makeBatchNormFreezable(Module& module) {
  static const Script freezing(kFreezingSource);
  module.attr(kObservers).toModule().register_buffer(kBatchNormFrozen, at::zeros({1}, at::kByte));
  for (const GraphPtr& graph : graphsOf(module)) {
    StoredValues stored(module, graph);
    // Read once for each call, since on an accelerator the read waits for the device.
    Value* isFree = nullptr;
    for (Node* norm : allNodes(graph)) {
      if (norm->kind() != aten::batch_norm || constantNumber(norm->input(kTrainingInput)) == 0.0) continue;
      if (!stored.tensor(norm->namedInput("running_var"))) continue;
      if (isFree == nullptr) {
        const WithInsertPoint atStart(graph->block()->nodes().front());
        Value* holder = graph->insertGetAttr(graph->inputs().front(), kObservers);
        isFree = freezing.insert(*graph, "is_free", {graph->insertGetAttr(holder, kBatchNormFrozen)}).front();
      }
      const WithInsertPoint guard(norm);
      norm->replaceInput(kTrainingInput,
                         freezing.insert(*graph, "both", {norm->input(kTrainingInput), isFree}).front());
    }
  }
}

}  // namespace jitquant::passes
