#include "passes/analysis/mutable_attributes.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

#include <algorithm>
#include <map>

#include "passes/analysis/writes.h"

namespace jitquant::passes {
namespace {

bool isObject(const Value* value) { return value->type()->kind() == c10::TypeKind::ClassType; }

class WriteAnalysis {
 public:
  // In frozen mode, attributes alias one another only if the graph makes them.
  explicit WriteAnalysis(const GraphPtr& graph) : aliases_(graph, /*isFrozen=*/true) {
    for (Node* node : allNodes(graph)) {
      if (node->kind() == prim::SetAttr) assigned_.push_back(node->input(1));
    }
  }

  bool mayChange(Value* value) const {
    if (!isTensor(value) && value->type()->containedTypes().empty() && !isObject(value)) return false;
    // The methods of an object are free to change it.
    if (isObject(value)) return true;
    if (aliases_.hasWriters(value) || aliases_.mayContainAlias(value, assigned_)) return true;
    if (std::ranges::any_of(value->uses(), updatesStatistics)) return true;
    return !isTensor(value) &&
           std::ranges::any_of(value->uses(), [&](const Use& use) { return writesThrough(use); });
  }

 private:
  // Whether a use of a container hands out a part of it that may be changed.
  bool writesThrough(const Use& use) const {
    if (use.user->kind().is_aten() && !returnsAlias(use.user)) return false;
    // A value that leaves a block goes on as an output of the block's node.
    Node* node = use.user->kind() == prim::Return ? use.user->owningBlock()->owningNode() : use.user;
    if (node == nullptr) return false;
    return node->kind() == prim::Loop ||
           std::ranges::any_of(node->outputs(), [&](Value* part) { return mayChange(part); });
  }

  static bool returnsAlias(Node* node) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    return schema == nullptr || std::ranges::any_of(schema->returns(), [](const c10::Argument& result) {
             return result.alias_info() != nullptr || !result.type()->containedTypes().empty();
           });
  }

  torch::jit::AliasDb aliases_;
  std::vector<Value*> assigned_;
};

}  // namespace

std::vector<Attribute> mutableAttributes(const Module& module) {
  std::map<std::string, Attribute> changed, read;
  for (const GraphPtr& graph : graphsOf(module)) {
    const WriteAnalysis writes(graph);
    for (Node* node : allNodes(graph)) {
      const auto attribute = findAttribute(module, node);
      if (!attribute || attribute->value().isModule()) continue;
      const bool changes = node->kind() == prim::SetAttr || writes.mayChange(node->output());
      (changes ? changed : read).emplace(attribute->path(), *attribute);
    }
  }

  std::vector<Attribute> result;
  IValue::HashAliasedIValues changedMemory;
  for (const auto& [path, attribute] : changed) {
    result.push_back(attribute);
    if (!attribute.value().isObject()) attribute.value().getSubValues(changedMemory);
  }
  for (const auto& [path, attribute] : read) {
    if (changed.contains(path)) continue;
    const auto isSameSlot = [&](const auto& entry) {
      return entry.second.name == attribute.name && entry.second.owner.module == attribute.owner.module;
    };
    IValue::HashAliasedIValues memory;
    attribute.value().getSubValues(memory);
    if (std::ranges::any_of(memory, [&](const IValue& part) { return changedMemory.contains(part); }) ||
        std::ranges::any_of(changed, isSameSlot)) {
      result.push_back(attribute);
    }
  }
  return result;
}

}  // namespace jitquant::passes
