#include "passes/analysis/stored_values.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/constant_propagation.h>

#include <algorithm>

namespace jitquant::passes {

StoredValues::StoredValues(Module module, const GraphPtr& graph) : module_(std::move(module)) {
  for (Node* node : allNodes(graph)) {
    if (!isStored(node)) continue;
    for (const Value* output : node->outputs()) {
      if (std::ranges::none_of(output->uses(), writesTo)) stored_.insert(output);
    }
  }
}

bool StoredValues::isStored(Node* node) const {
  if (node->kind() == prim::GetAttr) return findAttribute(module_, node).has_value();
  return node->blocks().empty() && !node->hasSideEffects() && !node->isNondeterministic() &&
         std::ranges::all_of(node->inputs(), [&](const Value* input) { return stored_.contains(input); });
}

std::optional<at::Tensor> StoredValues::tensor(Value* value) {
  const auto result = evaluate(value);
  if (!result || !result->isTensor()) return std::nullopt;
  return result->toTensor();
}

bool StoredValues::isNone(Value* value) {
  if (value->mustBeNone()) return true;
  const auto attribute = findAttribute(module_, value->node());
  if (!attribute || !attribute->value().isNone()) return false;
  if (!assignedNames_) {
    assignedNames_.emplace();
    for (const Node* node : allNodes(module_)) {
      if (node->kind() == prim::SetAttr) assignedNames_->insert(node->s(c10::attr::name));
    }
  }
  return !assignedNames_->contains(attribute->name);
}

std::optional<IValue> StoredValues::evaluate(Value* value) {
  if (!stored_.contains(value)) return std::nullopt;
  if (const auto known = evaluated_.find(value); known != evaluated_.end()) return known->second;
  Node* node = value->node();
  if (node->kind() == prim::Constant) return torch::jit::toIValue(value);
  if (const auto attribute = findAttribute(module_, node)) return attribute->value();

  Graph scratch;
  std::unordered_map<Value*, Value*> constants;
  for (Value* input : node->inputs()) {
    const auto known = evaluate(input);
    const auto constant = known ? torch::jit::tryInsertConstant(scratch, *known) : std::nullopt;
    if (!constant) return std::nullopt;
    constants[input] = *constant;
  }
  const Node* copy = scratch.insertNode(scratch.createClone(node, [&](Value* v) { return constants.at(v); }));
  const auto results = torch::jit::runNodeIfInputsAreConstant(copy);
  if (!results) return std::nullopt;
  for (size_t i = 0; i < results->size(); ++i) evaluated_[node->output(i)] = (*results)[i];
  return (*results)[value->offset()];
}

}  // namespace jitquant::passes
