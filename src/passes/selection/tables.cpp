#include "passes/selection/tables.h"

#include <ATen/ops/arange.h>
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <unordered_map>

#include "passes/analysis/writes.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// How many nodes are looked at, which keeps matching linear in the size of the graph.
constexpr int kReach = 40;

bool isAmong(const std::vector<Node*>& nodes, const Node* node) {
  return std::ranges::count(nodes, node) > 0;
}

bool computesFrom(Node* node, const Value* source, const std::vector<Node*>& earlier) {
  const OpRecord* record = findRecord(node);
  if (record == nullptr || record->layout != Layout::Elementwise || staysFloat(node)) return false;
  return std::ranges::all_of(node->inputs(), [&](const Value* input) {
    if (input == source || isAmong(earlier, input->node())) return true;
    return input->node()->kind() == prim::Constant && (!isTensor(input) || constantScalar(input));
  });
}

bool hasOneResult(const std::vector<Node*>& nodes) {
  return std::all_of(nodes.begin(), nodes.end() - 1, [&](Node* node) {
    return std::ranges::all_of(node->output()->uses(),
                               [&](const Use& use) { return isAmong(nodes, use.user); });
  });
}

}  // namespace

std::vector<Node*> tableFrom(Node* head, const std::unordered_set<Node*>& taken) {
  if (!computesFrom(head, head->input(0), {})) return {};
  std::vector<Node*> nodes{head}, best{head};
  Node* node = head->next();
  for (int i = 0; i < kReach && node != head->owningBlock()->return_node(); ++i, node = node->next()) {
    if (taken.contains(node) || !computesFrom(node, head->input(0), nodes)) continue;
    if (mayWriteBetween(nodes.back(), node)) break;
    nodes.push_back(node);
    if (hasOneResult(nodes)) best = nodes;
  }
  if (std::ranges::all_of(best, [](Node* member) { return hasRole(member, Role::Clamp); })) best.clear();
  return best;
}

std::optional<at::Tensor> tableValues(const std::vector<Node*>& nodes, QParams input) {
  std::unordered_map<const Value*, IValue> values;
  values[nodes.front()->input(0)] = at::arange(256, at::kFloat).sub(input.zeroPoint).mul(input.scale);
  for (Node* node : nodes) {
    torch::jit::Stack stack;
    for (const Value* argument : node->inputs()) {
      stack.push_back(values.contains(argument) ? values[argument]
                                                : torch::jit::toIValue(argument).value_or(IValue()));
    }
    node->getOperation()(stack);
    values[node->output()] = stack.front();
  }
  at::Tensor results = values[nodes.back()->output()].toTensor();
  if (results.scalar_type() != at::kFloat || results.dim() != 1 || !results.isfinite().all().item<bool>())
    return std::nullopt;
  return results;
}

std::optional<at::Tensor> computeTable(const std::vector<Node*>& nodes, QParams input, QParams output) {
  const auto results = tableValues(nodes, input);
  if (!results) return std::nullopt;
  return results->mul(1 / static_cast<float>(output.scale))
      .round()
      .add(output.zeroPoint)
      .clamp(0, 255)
      .to(at::kByte);
}

int64_t largestStep(const at::Tensor& table) {
  return table.to(at::kLong).diff().abs().max().item<int64_t>();
}

}  // namespace jitquant::passes
