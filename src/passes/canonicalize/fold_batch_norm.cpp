#include "passes/passes.h"
#include "passes/analysis/stored_values.h"
#include "passes/training/training.h"

namespace jitquant::passes {
namespace {

bool isConv(const Node* node) {
  return node->kind() == aten::conv1d || node->kind() == aten::conv2d || node->kind() == aten::conv3d;
}

// Its weight has the output channels second, and per group.
bool isUngroupedTransposedConv(const Node* node) {
  const Symbol op = node->kind();
  return (op == aten::conv_transpose1d || op == aten::conv_transpose2d || op == aten::conv_transpose3d) &&
         constantNumber(node->namedInput("groups")) == 1.0;
}

// Each of these is None, or a stored tensor of the weight's dtype.
bool hasFoldableTensors(Node* conv, Node* norm, const at::Tensor& weight, StoredValues& stored) {
  for (Value* value : {conv->input(2), norm->input(1), norm->input(2), norm->input(3), norm->input(4)}) {
    const auto tensor = stored.tensor(value);
    if (tensor ? tensor->dtype() != weight.dtype() : !value->mustBeNone()) return false;
  }
  return !norm->namedInput("running_mean")->mustBeNone() && !norm->namedInput("running_var")->mustBeNone();
}

void fold(Node* conv, Node* norm, int64_t weightRank) {
  Graph& graph = *conv->owningGraph();
  const WithInsertPoint guard(norm);
  const auto tensor = [&](Value* value) { return graph.insertUncheckedCast(value, c10::TensorType::get()); };
  // An absent tensor leaves the left side as it is.
  const auto apply = [&](const char* op, Value* left, Value* right) {
    return right->mustBeNone() ? left : insertOp(graph, op, {left, tensor(right)});
  };

  Value* variance =
      insertOp(graph, "aten::add", {tensor(norm->namedInput("running_var")), norm->namedInput("eps")});
  Value* gain = apply("aten::mul", insertOp(graph, "aten::rsqrt", {variance}), norm->namedInput("weight"));
  Value* centre = apply("aten::add", insertOp(graph, "aten::neg", {tensor(norm->namedInput("running_mean"))}),
                        conv->input(2));
  Value* bias = apply("aten::add", insertOp(graph, "aten::mul", {centre, gain}), norm->namedInput("bias"));
  std::vector<int64_t> shape(weightRank, 1);
  shape[isConv(conv) ? 0 : 1] = -1;
  Value* weight =
      insertOp(graph, "aten::mul", {conv->input(1), insertOp(graph, "aten::view", {gain, IValue(shape)})});

  conv->s_(key::folded(), "batch_norm")->moveBefore(norm);
  if (conv->hasAttribute(key::normsToFold())) conv->i_(key::normsToFold(), conv->i(key::normsToFold()) - 1);
  conv->replaceInput(1, weight);
  conv->replaceInput(2, bias);
  norm->output()->replaceAllUsesWith(conv->output());
  norm->destroy();
}

}  // namespace

void foldBatchNorm(const Module& module, const GraphPtr& graph) {
  StoredValues stored(module, graph);
  for (Node* norm : allNodes(graph)) {
    if (norm->kind() != aten::batch_norm || constantNumber(norm->namedInput("training")) != 0.0) continue;
    Node* conv = norm->input(0)->node();
    if (!isConv(conv) && !isUngroupedTransposedConv(conv)) continue;
    if (soleUser(conv->output()) != norm || mayWriteBetween(conv, norm)) continue;
    if (conv->hasAttribute(key::normsToFold()) && conv->i(key::normsToFold()) == 0) continue;
    const auto weight = stored.tensor(conv->input(1));
    if (weight && hasFoldableTensors(conv, norm, *weight, stored)) fold(conv, norm, weight->dim());
  }
}

}  // namespace jitquant::passes
