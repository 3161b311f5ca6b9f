#include "passes/analysis/writes.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

#include <algorithm>
#include <ranges>

#include "passes/ir/calls.h"

namespace jitquant::passes {
namespace {

bool mayWrite(Node* node) {
  for (Block* block : node->blocks()) {
    if (std::ranges::any_of(allNodes(block), mayWrite)) return true;
  }
  const Symbol kind = node->kind();
  if (kind == prim::CallMethod || kind == prim::CallFunction || kind == prim::PythonOp) return true;
  for (size_t i = 0; i < node->inputs().size(); ++i) {
    if (updatesStatistics({node, i})) return true;
  }
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr && schema->is_mutable();
}

// torch takes any other op with a side effect for one that may write to its inputs.
bool mayHaveEffect(Node* node) {
  const bool onlyReports = node->kind() == prim::RaiseException || node->kind() == aten::warn;
  return mayWrite(node) || (node->hasSideEffects() && !onlyReports);
}

}  // namespace

bool updatesStatistics(const Use& use) {
  Node* norm = use.user;
  if (norm->kind() != aten::batch_norm && norm->kind() != aten::instance_norm) return false;
  return (isArgument(use, "running_mean") || isArgument(use, "running_var")) &&
         !usedValue(use)->mustBeNone() &&
         numberArgument(norm, norm->kind() == aten::batch_norm ? "training" : "use_input_stats") != 0.0;
}

bool mayWriteBetween(Node* first, const Node* last) {
  for (Node* node = first->next(); node != last; node = node->next()) {
    if (mayWrite(node)) return true;
  }
  return false;
}

std::unordered_set<const Value*> writtenTensors(const GraphPtr& graph) {
  const std::vector<Node*> nodes = allNodes(graph);
  // Most frozen graphs write nothing, and alias analysis is slow on a large one.
  if (std::ranges::none_of(nodes, mayHaveEffect)) return {};
  const torch::jit::AliasDb aliases(graph);
  std::unordered_set<const Value*> written;
  for (Node* node : nodes) {
    for (const Value* input : node->inputs()) {
      if (isTensor(input) && aliases.hasWriters(input)) written.insert(input);
    }
    for (const Value* output : node->outputs()) {
      if (isTensor(output) && aliases.hasWriters(output)) written.insert(output);
    }
  }
  return written;
}

void removeUnusedOps(const GraphPtr& graph) {
  const std::vector<Node*> nodes = allNodes(graph);
  for (Node* node : std::views::reverse(nodes)) {
    // An op without results, such as an assignment to an attribute, is there only for its effect.
    const bool hasEffect = node->outputs().empty() || node->hasSideEffects() || mayWrite(node);
    if (!node->hasUses() && node->blocks().empty() && !hasEffect) node->destroy();
  }
}

}  // namespace jitquant::passes
