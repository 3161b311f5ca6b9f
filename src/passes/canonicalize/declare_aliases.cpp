// Some ops may return their operand, or a view of it, though their schemas promise a new tensor. Alias
// analysis would then take a write to the result for dead code, and the operand for a constant. That holds
// for torch's executor as for the passes, so the alias is put into the graph, as a branch that changes
// nothing:
//
//   result = source if result is source else result
#include <torch/csrc/jit/ir/alias_analysis.h>

#include <algorithm>

#include "passes/canonicalize/passes.h"
#include "passes/ir/calls.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

bool isListValue(const Value* value) { return value->type()->kind() == c10::TypeKind::ListType; }

bool isAliasDeclared(const Value* result) {
  return result->uses().size() == 2 && std::ranges::any_of(result->uses(), [](const Use& use) {
           if (use.user->kind() != prim::Return) return false;
           const Node* branch = use.user->owningBlock()->owningNode();
           return branch != nullptr && branch->kind() == prim::If &&
                  branch->input(0)->node()->kind() == aten::__is__;
         });
}

// Null if the node hides no alias.
Value* hiddenSourceOf(Node* node) {
  const auto offset = traitsOf(node).hiddenAlias;
  if (!offset || *offset >= node->inputs().size() || node->outputs().size() != 1) return nullptr;
  if (traitsOf(node).isDropout && numberArgument(node, "train") == 1.0 && numberArgument(node, "p") > 0.0)
    return nullptr;
  Value *source = node->input(*offset), *result = node->output();
  const auto holdsTensors = [](const Value* value) {
    return isTensor(value) || value->type()->isSubtypeOf(*c10::ListType::ofTensors());
  };
  if (!holdsTensors(source) || !holdsTensors(result) || isAliasDeclared(result)) return nullptr;
  // One tensor that is made from several is a new one.
  return isListValue(source) && !isListValue(result) && listLength(source) > 1 ? nullptr : source;
}

Node* insertAliasBranch(Node* node, Value* source) {
  Graph& graph = *node->owningGraph();
  Value* result = node->output();
  // set_ makes its first operand an alias too.
  if (writesTo({node, 0})) node->input(0)->replaceAllUsesDominatedByNodeWith(node, result);
  const auto uses = result->uses();
  const WithInsertPoint guard(node->next());
  if (isListValue(source) != isListValue(result))
    source =
        isListValue(source) ? insertAten(graph, aten::__getitem__, {source, 0}) : insertList(graph, {source});
  Node* branch =
      graph.insertNode(graph.create(prim::If, {insertAten(graph, aten::__is__, {result, source})}));
  branch->addBlock()->registerOutput(source);
  branch->addBlock()->registerOutput(result);
  branch->output()->setType(c10::unshapedType(result->type()));
  for (const Use& use : uses) use.user->replaceInput(use.offset, branch->output());
  return branch;
}

void removeAliasBranch(Node* branch) {
  Node *test = branch->input(0)->node(), *adapter = test->input(1)->node();
  const bool isAdapted = adapter->isAfter(test->input(0)->node());
  branch->output()->replaceAllUsesWith(test->input(0));
  branch->destroy();
  test->destroy();
  if (isAdapted) adapter->destroy();
}

}  // namespace

void declareAliases(const GraphPtr& graph) {
  std::vector<Node*> branches;
  for (Node* node : allNodes(graph)) {
    if (Value* source = hiddenSourceOf(node)) branches.push_back(insertAliasBranch(node, source));
  }
  if (branches.empty()) return;

  // A branch stands in the way of fusions, so it stays only where the sharing can be seen.
  std::vector<Value*> exposed = graph->outputs().vec();
  for (Node* node : allNodes(graph)) {
    if (node->kind() == prim::SetAttr) exposed.push_back(node->input(1));
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (writesTo({node, i})) exposed.push_back(node->input(i));
    }
  }
  const torch::jit::AliasDb aliases(graph);
  const auto isUnseen = [&](Node* branch) {
    return !aliases.hasWriters(branch->output()) && !aliases.mayContainAlias(branch->output(), exposed);
  };
  for (Node* branch : c10::filter(branches, isUnseen)) removeAliasBranch(branch);
}

}  // namespace jitquant::passes
