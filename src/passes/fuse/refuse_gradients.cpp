#include <algorithm>
#include <set>
#include <unordered_set>

#include "passes/fuse/passes.h"
#include "passes/ir/calls.h"

namespace jitquant::passes {
namespace {

bool mayCarryGradient(const c10::TypePtr& type) {
  if (type->kind() == c10::TypeKind::TensorType || type->kind() == c10::TypeKind::AnyType) return true;
  return !type->is_module() && std::ranges::any_of(type->containedTypes(), mayCarryGradient);
}

// The values that are computed from a result of one of jitquant's operators. What is written into a tensor
// or a container gets its refusal before that, so aliases need no following.
std::unordered_set<const Value*> valuesAfterOperators(const GraphPtr& graph) {
  std::unordered_set<const Value*> found;
  std::vector<const Value*> pending;
  const auto reach = [&](c10::ArrayRef<const Value*> values) {
    for (const Value* value : values) {
      if (mayCarryGradient(value->type()) && found.insert(value).second) pending.push_back(value);
    }
  };
  for (const Node* node : allNodes(graph)) {
    if (isOwnOperator(node->kind())) reach(node->outputs());
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      const Node* node = use.user->kind() == prim::Return ? use.user->owningBlock()->owningNode() : use.user;
      if (node == nullptr) continue;
      reach(node->outputs());
      for (const Block* block : node->blocks()) reach(block->inputs());
    }
  }
  return found;
}

// Each part of such a tuple is judged alone.
bool isReturnedTuple(Node* node) {
  Node* user = node->kind() == prim::TupleConstruct ? soleUser(node->output()) : nullptr;
  return user != nullptr && (user == node->owningGraph()->return_node() || isReturnedTuple(user));
}

// Whether the use hands its value to the caller, or puts it where it outlives the op.
bool letsValueOut(const Use& use) {
  Node* node = use.user;
  if (isReturnedTuple(node) || node == node->owningGraph()->return_node())
    return !isReturnedTuple(usedValue(use)->node());
  if (node->kind() == prim::SetAttr || node->kind() == prim::CallMethod) return use.offset > 0;
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr && schema->is_mutable() && !writesTo(use);
}

// The names that lead from `self` to the attribute that `value` reads. Empty for any other value.
std::vector<std::string> namesOfAttribute(const Value* value) {
  std::vector<std::string> names;
  for (; value->node()->kind() == prim::GetAttr; value = value->node()->input(0))
    names.insert(names.begin(), value->node()->s(c10::attr::name));
  return value == value->owningGraph()->inputs().front() ? names : std::vector<std::string>();
}

// The arguments, and the state as the call finds it.
Value* insertGradientSources(const GraphPtr& graph) {
  std::set<std::vector<std::string>> attributes;
  for (const Node* node : allNodes(graph)) {
    if (node->kind() == prim::GetAttr && mayCarryGradient(node->output()->type()))
      attributes.insert(namesOfAttribute(node->output()));
  }
  attributes.erase(std::vector<std::string>());
  const WithInsertPoint guard(graph->block()->nodes().front());
  std::vector<Value*> sources =
      c10::filter(graph->inputs(), [](const Value* input) { return mayCarryGradient(input->type()); });
  for (const std::vector<std::string>& names : attributes) {
    Value* value = graph->inputs().front();
    for (const std::string& name : names) value = graph->insertGetAttr(value, name);
    sources.push_back(value);
  }
  return sources.size() == 1 ? sources.front() : graph->insertNode(graph->createTuple(sources))->output();
}

}  // namespace

void refuseGradients(const GraphPtr& graph) {
  const auto computed = valuesAfterOperators(graph);
  std::vector<Node*> nodes = allNodes(graph);
  nodes.push_back(graph->return_node());
  std::vector<Use> exits;
  for (Node* node : nodes) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (computed.contains(node->input(i)) && letsValueOut({node, i})) exits.emplace_back(node, i);
    }
  }
  if (exits.empty()) return;
  Value* sources = insertGradientSources(graph);
  for (const Use& exit : exits) {
    Value* value = usedValue(exit);
    Node* refusal = graph->create(jq::refuse_gradients, {value, sources})->insertBefore(exit.user);
    exit.user->replaceInput(exit.offset, refusal->output()->setType(value->type()));
  }
}

}  // namespace jitquant::passes
