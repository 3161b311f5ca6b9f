#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {

void fuseRecurrent(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!hasRole(node, Role::Recurrent) || schemeOf(node) == Scheme::Float) continue;
    const OpRecord& record = *findRecord(node);
    const WithInsertPoint guard(node);
    Arguments arguments{{"input", node->input(0)},
                        {"weights", insertList(*graph, insertPackedWeights(node))}};
    // Of torch's two overloads, one takes a packed sequence and the other a batch.
    if (!record.isCell) {
      arguments.add({hasArgument(node, "batch_sizes") ? Argument{"batch_first", false}
                                                      : Argument{"batch_sizes", IValue()}});
    }
    const Symbol kernel = formatOf(node) == Format::Fp16 ? record.fp16Kernel : record.kernel;
    node->replaceAllUsesWith(insertCall(*graph, kernel, arguments.takeShared(node, kernel)));
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
