#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/passes.h"
#include "passes/analysis/stored_values.h"

namespace jitquant::passes {
namespace {

// aten::convolution, and aten::_convolution which tracing records, start with the same arguments.
void rewriteGeneralForm(Node* node, int64_t spatialDims) {
  const auto argument = [&](const char* name) { return node->namedInput(name); };
  const auto transposed = constantNumber(argument("transposed"));
  if (!transposed) return;
  const std::string suffix = std::to_string(spatialDims) + "d";
  std::vector<NamedValue> arguments{node->input(0), node->input(1), node->input(2), argument("stride"),
                                    argument("padding")};
  if (*transposed != 0) {
    arguments.insert(arguments.end(), {argument("output_padding"), argument("groups"), argument("dilation")});
    replaceNode(node, "aten::conv_transpose" + suffix, arguments);
  } else {
    arguments.insert(arguments.end(), {argument("dilation"), argument("groups")});
    replaceNode(node, "aten::conv" + suffix, arguments);
  }
}

// "same" pads one more after than before where the total is odd, which takes an op of its own.
void rewriteNamedPadding(Node* node, at::IntArrayRef kernel) {
  const auto name = torch::jit::constant_as<std::string>(node->namedInput("padding"));
  const auto dilation = torch::jit::constant_as<c10::List<int64_t>>(node->namedInput("dilation"));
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
    input = insertOp(*node->owningGraph(), "aten::pad", {input, IValue(extra)});
  }
  replaceNode(node, "aten::conv" + std::to_string(kernel.size()) + "d",
              {input, node->input(1), node->input(2), node->namedInput("stride"), IValue(padding),
               node->namedInput("dilation"), node->namedInput("groups")});
}

bool hasNamedPadding(Node* node) {
  const Symbol op = node->kind();
  return (op == aten::conv1d || op == aten::conv2d || op == aten::conv3d || op == aten::_convolution_mode) &&
         node->namedInput("padding")->type()->kind() == c10::TypeKind::StringType;
}

}  // namespace

void canonicalizeConv(const Module& module, const GraphPtr& graph) {
  StoredValues stored(module, graph);
  for (Node* node : allNodes(graph)) {
    const bool isGeneral = node->kind() == aten::_convolution || node->kind() == aten::convolution;
    if (!isGeneral && !hasNamedPadding(node)) continue;
    const auto weight = stored.tensor(node->input(1));
    if (!weight || weight->dim() < 3 || weight->dim() > 5) continue;
    if (isGeneral) {
      rewriteGeneralForm(node, weight->dim() - 2);
    } else {
      rewriteNamedPadding(node, weight->sizes().slice(2));
    }
  }
}

}  // namespace jitquant::passes
