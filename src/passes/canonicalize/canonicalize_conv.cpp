#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/analysis/batches.h"
#include "passes/analysis/stored_values.h"
#include "passes/canonicalize/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// aten::convolution, and aten::_convolution which tracing records, name their arguments alike.
void rewriteGeneralForm(Node* node, int64_t spatialDims) {
  const auto transposed = numberArgument(node, "transposed");
  if (!transposed) return;
  Arguments arguments;
  arguments.take(node, {"input", "weight", "bias", "stride", "padding", "dilation", "groups"});
  if (*transposed != 0) arguments.take(node, {"output_padding"});
  replaceWithCall(node, convolutionRecord(spatialDims, *transposed != 0).op, arguments)->i_(batchedKey(), 1);
}

// "same" pads one more after than before where the total is odd, which takes an op of its own.
void rewriteNamedPadding(Node* node, at::IntArrayRef kernel) {
  const auto name = textArgument(node, "padding");
  const auto dilation = torch::jit::constant_as<c10::List<int64_t>>(argument(node, "dilation"));
  if (!dilation || dilation->empty() || (name != "same" && name != "valid")) return;

  std::vector<int64_t> padding, extra;  // `extra` is in aten::pad's order: last dimension first
  for (size_t i = 0; i < kernel.size(); ++i) {
    const int64_t step = dilation->get(std::min(i, dilation->size() - 1));
    const int64_t total = name == "same" ? step * (kernel[i] - 1) : 0;
    padding.push_back(total / 2);
    extra.insert(extra.begin(), {0, total % 2});
  }
  Value* input = node->input(0);
  if (std::ranges::count(extra, 1) > 0) {
    const WithInsertPoint guard(node);
    input = insertAten(*node->owningGraph(), aten::pad, {input, IValue(extra)});
  }
  Arguments arguments{{"input", input}, {"padding", padding}};
  replaceWithCall(node, convolutionRecord(std::ssize(kernel), /*isTransposed=*/false).op,
                  arguments.take(node, {"weight", "bias", "stride", "dilation", "groups"}));
}

bool hasNamedPadding(Node* node) {
  const Symbol op = node->kind();
  return (layerKindOf(op) == LayerKind::Convolution || op == aten::_convolution_mode) &&
         argument(node, "padding")->type()->kind() == c10::TypeKind::StringType;
}

}  // namespace

void canonicalizeConv(const Module& module, const GraphPtr& graph) {
  StoredValues stored(module, graph);
  for (Node* node : allNodes(graph)) {
    const bool isGeneral = node->kind() == aten::_convolution || node->kind() == aten::convolution;
    if (!isGeneral && !hasNamedPadding(node)) continue;
    const auto weight = stored.tensor(argument(node, "weight"));
    if (!weight || weight->dim() < 3 || weight->dim() > 5) continue;
    if (isGeneral) {
      rewriteGeneralForm(node, weight->dim() - 2);
    } else {
      rewriteNamedPadding(node, weight->sizes().slice(2));
    }
  }
}

}  // namespace jitquant::passes
