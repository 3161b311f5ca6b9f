#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <regex>

#include "passes/analysis/stored_values.h"
#include "passes/analysis/writes.h"
#include "passes/canonicalize/passes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

class LinearRewriter {
 public:
  LinearRewriter(const Module& module, const GraphPtr& graph) : stored_(module, graph) {}

  void rewrite(Node* node) {
    if (node->kind() == aten::addmm && node->inputs().size() == 5) {
      rewriteAddmm(node);
    } else if ((node->kind() == aten::matmul || node->kind() == aten::mm) && node->inputs().size() == 2) {
      if (const auto matrix = storedMatrix(node->input(1))) {
        takeBias(replaceWithLinear(node, node->input(0), node->input(1), IValue()), *matrix, 1);
      }
    } else if (node->kind() == aten::einsum) {
      rewriteEinsum(node);
    } else if (node->kind() == aten::linear && isOmitted(node, "bias")) {
      if (const auto weight = storedMatrix(argument(node, "weight"))) takeBias(node, *weight, 0);
    }
  }

  // Deferred, because the caller is still walking the nodes.
  void destroyAbsorbedAdds() {
    for (Node* add : absorbed_) add->destroy();
  }

 private:
  std::optional<at::Tensor> storedMatrix(Value* value) {
    auto tensor = stored_.tensor(value);
    return tensor && tensor->dim() == 2 && tensor->is_floating_point() ? tensor : std::nullopt;
  }

  bool isBias(Value* value, const at::Tensor& matrix, int64_t outputAxis) {
    const auto bias = stored_.tensor(value);
    return bias && bias->dim() == 1 && bias->size(0) == matrix.size(outputAxis) &&
           bias->dtype() == matrix.dtype();
  }

  static Node* replaceWithLinear(Node* node, Value* input, Value* matrix, const NamedValue& bias) {
    Node* weight = node->owningGraph()->create(aten::t, {matrix})->insertBefore(node);
    return replaceWithCall(node, aten::linear,
                           {{"input", input}, {"weight", weight->output()}, {"bias", bias}});
  }

  // Forms such as "bti,oi->bto" and "...i,io->...o".
  void rewriteEinsum(Node* node) {
    static const std::regex kDense(R"(((?:\.\.\.)?\w*)(\w),(?:(\w)\2|\2(\w))->\1(\w))");
    std::string equation = torch::jit::constant_as<std::string>(node->input(0)).value_or("");
    std::erase(equation, ' ');
    Node* operands = node->input(1)->node();
    std::smatch parts;
    if (operands->kind() != prim::ListConstruct || soleUser(operands->output()) != node ||
        !std::regex_match(equation, parts, kDense) || !storedMatrix(operands->input(1))) {
      return;
    }
    const bool isOutputFirst = parts[3].matched;
    const std::string letters = parts.str(1) + parts.str(2) + parts.str(5);
    const auto isRepeated = [&](char letter) {
      return letter != '.' && std::ranges::count(letters, letter) > 1;
    };
    if (parts.str(isOutputFirst ? 3 : 4) != parts.str(5) || std::ranges::any_of(letters, isRepeated)) return;
    if (isOutputFirst) {
      replaceWithCall(node, aten::linear, {{"input", operands->input(0)}, {"weight", operands->input(1)}});
    } else {
      replaceWithLinear(node, operands->input(0), operands->input(1), IValue());
    }
  }

  void rewriteAddmm(Node* node) {
    Value *addend = argument(node, "self"), *rows = argument(node, "mat1"), *weight = argument(node, "mat2");
    const auto matrix = storedMatrix(weight);
    if (!matrix || numberArgument(node, "beta") != 1.0 || numberArgument(node, "alpha") != 1.0) return;
    if (isBias(addend, *matrix, 1)) {
      replaceWithLinear(node, rows, weight, addend);
      return;
    }
    Node* linear = replaceWithLinear(node, rows, weight, IValue());
    const WithInsertPoint guard(linear->next());
    Value* sum = insertAten(*linear->owningGraph(), aten::add, {linear->output(), addend});
    linear->output()->replaceAllUsesAfterNodeWith(sum->node(), sum);
  }

  // The layer moves down to the add, since the bias may be read after it.
  void takeBias(Node* linear, const at::Tensor& matrix, int64_t outputAxis) {
    Node* add = soleUser(linear->output());
    if (add == nullptr || !isPlainSum(add)) return;
    Value* bias = add->input(add->input(0) == linear->output() ? 1 : 0);
    if (!isBias(bias, matrix, outputAxis) || mayWriteBetween(linear, add)) return;
    linear->moveBefore(add);
    setArgument(linear, "bias", bias);
    add->output()->replaceAllUsesWith(linear->output());
    absorbed_.push_back(add);
  }

  StoredValues stored_;
  std::vector<Node*> absorbed_;
};

}  // namespace

void canonicalizeLinear(const Module& module, const GraphPtr& graph) {
  LinearRewriter rewriter(module, graph);
  for (Node* node : allNodes(graph)) rewriter.rewrite(node);
  rewriter.destroyAbsorbedAdds();
}

}  // namespace jitquant::passes
