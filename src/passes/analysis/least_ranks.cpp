#include "passes/analysis/least_ranks.h"

#include <algorithm>

#include "passes/analysis/batches.h"
#include "passes/analysis/tensor_facts.h"
#include "passes/records/op_table.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {

LeastRanks::LeastRanks(const GraphPtr& graph, const std::unordered_set<const Value*>& written) {
  const Facts facts(graph);
  for (Node* node : allNodes(graph)) {
    if (node->outputs().size() != 1 || !isTensor(node->output())) continue;
    // An in-place op can change a rank.
    if (!written.contains(node->output()))
      ranks_[node->output()] = facts[node->output()].rank.value_or(ofResult(node));
  }
}

int64_t LeastRanks::operator[](const Value* value) const {
  const auto entry = ranks_.find(value);
  return entry == ranks_.end() ? 0 : entry->second;
}

int64_t LeastRanks::ofResult(Node* node) const {
  if (node->inputs().empty()) return 0;
  const int64_t first = (*this)[node->input(0)];
  if (isConvolution(node)) return std::max(first, rankOfBatch(node) - (demandsBatch(node) ? 0 : 1));
  if (node->kind() == aten::linear) {
    const auto weight = tensorArgument(node, "weight");
    return weight && weight->dim() == 2 ? std::max<int64_t>(first, 1) : 0;
  }
  if (isElementwise(node->kind()))
    return std::ranges::max(c10::fmap(node->inputs(), [&](const Value* input) { return (*this)[input]; }));
  const OpRecord* record = findRecord(node);
  const bool worksOnImages =
      record != nullptr && (record->layout == Layout::MemoryFormat || record->layout == Layout::Padded);
  return worksOnImages || traitsOf(node).rank == RankRule::Same ? first : 0;
}

}  // namespace jitquant::passes
