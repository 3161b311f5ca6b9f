#include "passes/ir/graphs.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

namespace jitquant::passes {
namespace {

void collectNodes(Block* block, std::vector<Node*>& nodes) {
  for (Node* node : block->nodes()) {
    nodes.push_back(node);
    for (Block* inner : node->blocks()) collectNodes(inner, nodes);
  }
}

}  // namespace

std::vector<Node*> allNodes(Block* block) {
  std::vector<Node*> nodes;
  collectNodes(block, nodes);
  return nodes;
}

std::optional<double> constantNumber(const Value* value) {
  const auto constant = torch::jit::toIValue(value);
  if (!constant || !constant->isScalar() || constant->isComplexDouble()) return std::nullopt;
  return constant->toScalar().toDouble();
}

std::optional<at::Tensor> constantTensor(const Value* value) {
  const auto constant = torch::jit::toIValue(value);
  if (!constant || !constant->isTensor()) return std::nullopt;
  return constant->toTensor();
}

std::optional<double> constantScalar(const Value* value) {
  const auto tensor = constantTensor(value);
  if (!tensor) return constantNumber(value);
  return tensor->dim() == 0 && !tensor->is_complex() ? std::optional(tensor->item<double>()) : std::nullopt;
}

std::optional<int64_t> listLength(const Value* list) {
  if (std::ranges::any_of(list->uses(), writesTo)) return std::nullopt;
  if (list->node()->kind() == prim::ListConstruct) return std::ssize(list->node()->inputs());
  const auto constant = torch::jit::toIValue(list);
  return constant && constant->isList() ? std::optional(std::ssize(constant->toListRef())) : std::nullopt;
}

bool isSizeOf(const Value* value, const Value* tensor, int64_t dim) {
  const Node* node = value->node();
  return node->kind() == aten::size && node->inputs().size() == 2 && node->input(0) == tensor &&
         constantNumber(node->input(1)) == static_cast<double>(dim);
}

TensorIdentity identityOf(const std::optional<at::Tensor>& tensor) {
  if (!tensor) return {};
  return {tensor->const_data_ptr(), tensor->sizes().vec(), tensor->strides().vec()};
}

Symbol functionalForm(Symbol op) {
  const std::string_view name = op.toQualString();
  const bool isInPlace = op.is_aten() && name.ends_with('_') && !name.ends_with("__");
  return isInPlace ? Symbol::fromQualString(std::string(name.substr(0, name.size() - 1))) : op;
}

Node* soleUser(const Value* value) {
  if (value->uses().size() != 1) return nullptr;
  Node* user = value->uses().front().user;
  return user->owningBlock() == value->node()->owningBlock() ? user : nullptr;
}

bool writesTo(const Use& use) {
  const c10::FunctionSchema* schema = use.user->maybeSchema();
  if (schema == nullptr || use.offset >= schema->arguments().size()) return false;
  const c10::AliasInfo* alias = schema->arguments()[use.offset].alias_info();
  return alias != nullptr && alias->isWrite();
}

Value* insertList(Graph& graph, const std::vector<Value*>& elements) {
  return graph.insertNode(graph.createList(elements.front()->type(), elements))->output();
}

}  // namespace jitquant::passes
