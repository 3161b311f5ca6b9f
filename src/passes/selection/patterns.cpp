#include "passes/selection/patterns.h"

#include <unordered_set>

#include "passes/analysis/writes.h"
#include "passes/ir/annotations.h"
#include "passes/selection/tables.h"

namespace jitquant::passes {
namespace {

const OpRecord& tableRecord() {
  static const OpRecord record{
      .role = Role::Follower, .layout = Layout::Elementwise, .kernel = jq::apply_table};
  return record;
}

// The layout of a sum depends on the dimensions along which its first operand is broadcast. Once the sum is
// fused, only the input of a linear layer can tell them.
bool changesBroadcasting(Node* layer) {
  const auto weight = tensorArgument(layer, "weight");
  return weight && weight->dim() == 2 && (weight->size(0) == 1) != (weight->size(1) == 1);
}

class Matcher {
 public:
  Matcher(const GraphPtr& graph, bool isTrained) : isTrained_(isTrained) {
    for (Node* node : allNodes(graph)) visit(node);
  }

  std::vector<Pattern> patterns;

 private:
  void visit(Node* head) {
    const OpRecord* record = findRecord(head);
    if (record == nullptr || taken_.contains(head) || matchTable(head)) return;
    Pattern pattern{head, record, head->output(0)};
    pattern.followsStaticLayer = staticResults_.contains(head->input(0));
    switch (record->role) {
      case Role::Layer:
        if (schemeOf(head) == Scheme::Float) return;
        extendLayer(pattern);
        break;
      case Role::Follower:
        if (record->activates) pattern.activation = takeUser(pattern, &OpRecord::isStaticActivation);
        pattern.clamp = takeUser(pattern, &OpRecord::isClamp);
        break;
      case Role::PassThrough:
        for (Value* result : resultsOf(head)) patterns.push_back({head, record, result});
        return;
      case Role::Join:
      case Role::Clamp:
        break;
      default:
        return;
    }
    patterns.push_back(std::move(pattern));
  }

  bool matchTable(Node* head) {
    const std::vector<Node*> nodes = tableFrom(head, taken_);
    if (nodes.empty()) return false;
    taken_.insert(nodes.begin(), nodes.end());
    patterns.push_back(
        {.head = head, .record = &tableRecord(), .output = nodes.back()->output(), .table = nodes});
    return true;
  }

  void extendLayer(Pattern& pattern) {
    if (schemeOf(pattern.head) != Scheme::Static) {
      pattern.activation = takeUser(pattern, &OpRecord::isDynamicActivation);
      if (pattern.head->kind() == aten::linear) takeAdd(pattern);
      return;
    }
    pattern.activation = takeUser(pattern, &OpRecord::isStaticActivation);
    Node* user = nextNode(pattern);
    if (pattern.activation != nullptr && user != nullptr && user->hasAttribute(key::outputGains()))
      pattern.gains = take(pattern, user);
    takeAdd(pattern);
    pattern.clamp = takeUser(pattern, &OpRecord::isClamp);
    staticResults_.insert(pattern.output);
  }

  // The only user of the pattern's result, if it may become part of the pattern.
  Node* nextNode(const Pattern& pattern) const {
    Node* user = soleUser(pattern.output);
    return user != nullptr && isTrained_ && paramsOf(pattern.output->uses().front()) ? nullptr : user;
  }

  Node* takeUser(Pattern& pattern, bool (OpRecord::*suits)() const) {
    Node* user = nextNode(pattern);
    const OpRecord* record = user != nullptr ? findRecord(user) : nullptr;
    return record != nullptr && (record->*suits)() ? take(pattern, user) : nullptr;
  }

  // The layer will run where the add stood, so its input must be unchanged until then.
  void takeAdd(Pattern& pattern) {
    Node* user = nextNode(pattern);
    if (user == nullptr || !isPlainSum(user) || constantScalar(user->input(1))) return;
    if (taken_.contains(user) || mayWriteBetween(pattern.head, user)) return;
    const bool isLayerFirst = user->input(0) == pattern.output;
    if (isLayerFirst && changesBroadcasting(pattern.head)) return;
    pattern.residual = Use(user, isLayerFirst ? 1 : 0);
    take(pattern, user);
  }

  Node* take(Pattern& pattern, Node* node) {
    taken_.insert(node);
    pattern.output = node->output();
    return node;
  }

  bool isTrained_;
  std::unordered_set<Node*> taken_;
  std::unordered_set<const Value*> staticResults_;
};

}  // namespace

std::vector<Use> Pattern::operands() const {
  std::vector<Use> uses;
  if (!table.empty()) {
    for (Node* node : table) {
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        if (node->input(i) == head->input(0)) uses.emplace_back(node, i);
      }
    }
    return uses;
  }
  Node* reader = record->role == Role::Join ? head->input(0)->node() : head;
  size_t count = record->role == Role::Join ? reader->inputs().size() : record->operands.size();
  if (record->reads == Reads::Float) count = 0;
  uses.reserve(count + 1);
  for (size_t i = 0; i < count; ++i) uses.emplace_back(reader, i);
  if (residual) uses.push_back(*residual);
  return uses;
}

std::vector<Pattern> matchPatterns(const GraphPtr& graph, bool isTrained) {
  return Matcher(graph, isTrained).patterns;
}

}  // namespace jitquant::passes
