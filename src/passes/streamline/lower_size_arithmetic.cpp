#include <torch/csrc/jit/ir/constants.h>

#include <unordered_map>

#include "passes/analysis/writes.h"
#include "passes/ir/calls.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {
namespace {

bool isInt(const Value* value) { return value->type()->kind() == c10::TypeKind::IntType; }

// The op on two ints that does what `node` does on two tensors.
std::optional<Symbol> integerOp(Node* node) {
  const size_t inputs = node->inputs().size();
  if (node->kind() == aten::mul && inputs == 2) return aten::mul;
  if (node->kind() == aten::floor_divide && inputs == 2) return aten::floordiv;
  if (inputs != 3) return std::nullopt;
  if (node->kind() == aten::div && hasArgument(node, "rounding_mode") &&
      textArgument(node, "rounding_mode") == "floor")
    return aten::floordiv;
  const bool isSum = node->kind() == aten::add || node->kind() == aten::sub;
  return isSum && hasArgument(node, "alpha") && isInt(argument(node, "alpha")) &&
                 numberArgument(node, "alpha") == 1.0
             ? std::optional(node->kind())
             : std::nullopt;
}

class Integers {
 public:
  explicit Integers(const GraphPtr& graph) : graph_(*graph), written_(writtenTensors(graph)) {}

  void visit(Node* node) {
    if (node->inputs().empty() || node->outputs().size() != 1 || written_.contains(node->output())) return;
    const WithInsertPoint guard(node);
    if (node->kind() == prim::NumToTensor && isInt(node->input())) {
      known_[node->output()] = node->input();
    } else if (node->kind() == aten::Int && known_.contains(node->input(0))) {
      node->output()->replaceAllUsesWith(known_[node->input(0)]);
    } else if (const auto op = isTensor(node->output()) ? integerOp(node) : std::nullopt) {
      Value *left = integerOf(node->input(0)), *right = integerOf(node->input(1));
      if (left != nullptr && right != nullptr)
        known_[node->output()] = insertAten(graph_, *op, {left, right});
    }
  }

 private:
  Value* integerOf(Value* value) {
    if (isInt(value)) return value;
    if (const auto entry = known_.find(value); entry != known_.end()) return entry->second;
    const auto tensor = constantTensor(value);
    if (!tensor || tensor->dim() != 0 || tensor->scalar_type() != at::kLong) return nullptr;
    return graph_.insertConstant(tensor->item<int64_t>());
  }

  Graph& graph_;
  std::unordered_set<const Value*> written_;
  // The int that each tensor without dimensions holds.
  std::unordered_map<const Value*, Value*> known_;
};

}  // namespace

void lowerSizeArithmetic(const GraphPtr& graph) {
  Integers integers(graph);
  for (Node* node : allNodes(graph)) integers.visit(node);
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
