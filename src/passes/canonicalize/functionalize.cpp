// torch's RemoveTensorMutation is quadratic in the number of in-place ops, and lets `a += b` take
// the dtype of b. This pass proves the same thing locally, from the op table.
#include <algorithm>

#include "passes/records/op_table.h"
#include "passes/passes.h"
#include "passes/analysis/stored_values.h"

namespace jitquant::passes {
namespace {

bool returnsNewTensor(Node* node) {
  const OpRecord* record = findRecord(node);
  return record != nullptr && !record->isView;
}

// Nothing else can name the memory of the tensor that `write` changes.
bool isUnshared(Value* tensor, Node* write) {
  if (tensor->node()->owningBlock() != write->owningBlock() || !returnsNewTensor(tensor->node()))
    return false;
  return std::ranges::all_of(tensor->uses(), [&](const Use& use) {
    return !use.user->isBefore(write) || returnsNewTensor(use.user);
  });
}

// Values that are float32 in any call that succeeds.
class Float32Values {
 public:
  Float32Values(const Module& module, const GraphPtr& graph) : stored_(module, graph) {}

  void visit(Node* node) {
    const OpRecord* record = findRecord(node);
    if (record == nullptr || record->role == Role::Query || node->outputs().size() != 1) return;
    if (record->role == Role::Layer && contains(node->input(1))) {
      known_.insert({node->input(0), node->output()});
    } else if (record->layout == Layout::Elementwise ? containsAllTensors(node) : contains(node->input(0))) {
      known_.insert(node->output());
    }
  }

  bool containsAllTensors(Node* node) {
    return std::ranges::all_of(node->inputs(),
                               [&](Value* input) { return !isTensor(input) || contains(input); });
  }

 private:
  bool contains(Value* value) {
    if (known_.contains(value)) return true;
    const auto tensor = stored_.tensor(value);
    return tensor && tensor->scalar_type() == at::kFloat;
  }

  StoredValues stored_;
  std::unordered_set<const Value*> known_;
};

// The functional op's name, if `node` is the in-place form of an elementwise one.
std::optional<std::string> functionalName(Node* node) {
  std::string name = node->kind().toQualString();
  if (!name.ends_with('_') || node->inputs().empty() || !isTensor(node->input(0))) return std::nullopt;
  name.pop_back();
  return isElementwise(Symbol::fromQualString(name)) ? std::optional(name) : std::nullopt;
}

}  // namespace

void functionalize(const Module& module, const GraphPtr& graph) {
  Float32Values float32(module, graph);
  for (Node* node : allNodes(graph)) {
    const auto name = functionalName(node);
    if (name && isUnshared(node->input(0), node) &&
        (std::ranges::count_if(node->inputs(), isTensor) == 1 || float32.containsAllTensors(node))) {
      Value* tensor = node->input(0);
      Node* inPlace = node;
      node = inPlace->replaceWithNewSymbol(Symbol::fromQualString(*name));
      inPlace->destroy();
      tensor->replaceAllUsesAfterNodeWith(node, node->output());
    }
    float32.visit(node);
  }
}

}  // namespace jitquant::passes
