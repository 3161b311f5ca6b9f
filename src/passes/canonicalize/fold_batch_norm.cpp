#include "passes/analysis/stored_values.h"
#include "passes/analysis/writes.h"
#include "passes/canonicalize/passes.h"
#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// A transposed convolution's weight has the output channels second, and per group.
bool canAbsorbNorm(Node* node) {
  const OpRecord* record = findRecord(node);
  return record != nullptr && record->spatialDims > 0 &&
         (record->channelAxis == 0 || numberArgument(node, "groups") == 1.0);
}

// Each of these is None, or a stored tensor of the weight's dtype.
bool hasFoldableTensors(Node* conv, Node* norm, const at::Tensor& weight, StoredValues& stored) {
  for (Value* value : {argument(conv, "bias"), argument(norm, "weight"), argument(norm, "bias"),
                       argument(norm, "running_mean"), argument(norm, "running_var")}) {
    const auto tensor = stored.tensor(value);
    if (tensor ? tensor->dtype() != weight.dtype() : !value->mustBeNone()) return false;
  }
  return !isOmitted(norm, "running_mean") && !isOmitted(norm, "running_var");
}

void fold(Node* conv, Node* norm, int64_t weightRank) {
  Graph& graph = *conv->owningGraph();
  const WithInsertPoint guard(norm);
  const auto tensor = [&](Value* value) { return graph.insertUncheckedCast(value, c10::TensorType::get()); };
  // An absent tensor leaves the left side as it is.
  const auto apply = [&](Symbol op, Value* left, Value* right) {
    return right->mustBeNone() ? left : insertAten(graph, op, {left, tensor(right)});
  };

  Value* variance =
      insertAten(graph, aten::add, {tensor(argument(norm, "running_var")), argument(norm, "eps")});
  Value* gain = apply(aten::mul, insertAten(graph, aten::rsqrt, {variance}), argument(norm, "weight"));
  Value* centre = apply(aten::add, insertAten(graph, aten::neg, {tensor(argument(norm, "running_mean"))}),
                        argument(conv, "bias"));
  Value* bias = apply(aten::add, insertAten(graph, aten::mul, {centre, gain}), argument(norm, "bias"));
  std::vector<int64_t> shape(weightRank, 1);
  shape[findRecord(conv)->channelAxis] = -1;
  Value* weight = insertAten(
      graph, aten::mul, {argument(conv, "weight"), insertAten(graph, aten::view, {gain, IValue(shape)})});

  conv->s_(key::folded(), "batch_norm")->moveBefore(norm);
  if (conv->hasAttribute(key::normsToFold())) conv->i_(key::normsToFold(), conv->i(key::normsToFold()) - 1);
  setArgument(conv, "weight", weight);
  setArgument(conv, "bias", bias);
  norm->output()->replaceAllUsesWith(conv->output());
  norm->destroy();
}

}  // namespace

void foldBatchNorm(const Module& module, const GraphPtr& graph) {
  StoredValues stored(module, graph);
  for (Node* norm : allNodes(graph)) {
    if (norm->kind() != aten::batch_norm || numberArgument(norm, "training") != 0.0) continue;
    Node* conv = norm->input(0)->node();
    if (!canAbsorbNorm(conv)) continue;
    if (soleUser(conv->output()) != norm || mayWriteBetween(conv, norm)) continue;
    if (conv->hasAttribute(key::normsToFold()) && conv->i(key::normsToFold()) == 0) continue;
    const auto weight = stored.tensor(argument(conv, "weight"));
    if (weight && hasFoldableTensors(conv, norm, *weight, stored)) fold(conv, norm, weight->dim());
  }
}

}  // namespace jitquant::passes
