#include "passes/analysis/fresh_results.h"

#include <algorithm>

namespace jitquant::passes {
namespace {

// Adds the arguments, and all that depends on a variable value and so is never folded.
void spread(const GraphPtr& graph, std::unordered_set<const Value*>& variable) {
  variable.insert(graph->inputs().begin() + 1, graph->inputs().end());
  for (const Node* node : allNodes(graph)) {
    if (node->blocks().empty() &&
        std::ranges::none_of(node->inputs(), [&](const Value* input) { return variable.contains(input); })) {
      continue;
    }
    variable.insert(node->outputs().begin(), node->outputs().end());
    for (const Block* block : node->blocks()) variable.insert(block->inputs().begin(), block->inputs().end());
  }
}

bool mayHoldTensor(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         (!type->is_module() && std::ranges::any_of(type->containedTypes(), mayHoldTensor));
}

// Whether a result may be, or hold, one of the node's inputs or of its blocks' results.
bool handsOn(Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return node->kind().is_prim() || schema == nullptr ||
         std::ranges::any_of(schema->returns(),
                             [](const c10::Argument& result) { return result.alias_info() != nullptr; });
}

}  // namespace

std::unordered_set<const Node*> sourcesOfFreshResults(const GraphPtr& graph,
                                                      std::unordered_set<const Value*> variable) {
  spread(graph, variable);
  std::vector<Value*> escaping = graph->outputs().vec();
  for (Node* node : allNodes(graph)) {
    if (node->kind() == prim::SetAttr || node->kind() == aten::append) escaping.push_back(node->input(1));
  }

  std::vector<Node*> sources;
  std::unordered_set<const Node*> seen;
  while (!escaping.empty()) {
    Value* value = escaping.back();
    escaping.pop_back();
    Node* node = value->node();
    if (!mayHoldTensor(value->type()) || node->kind() == prim::GetAttr || !seen.insert(node).second) continue;
    if (handsOn(node)) {
      escaping.insert(escaping.end(), node->inputs().begin(), node->inputs().end());
      for (Block* block : node->blocks())
        escaping.insert(escaping.end(), block->outputs().begin(), block->outputs().end());
    } else if (!variable.contains(value)) {
      sources.push_back(node);
    }
  }

  std::unordered_set<const Node*> cone;
  while (!sources.empty()) {
    Node* node = sources.back();
    sources.pop_back();
    if (!cone.insert(node).second) continue;
    for (Value* input : node->inputs()) sources.push_back(input->node());
  }
  return cone;
}

}  // namespace jitquant::passes
