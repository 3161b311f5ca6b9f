#pragma once

#include <unordered_map>
#include <unordered_set>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// How many dimensions each tensor of a frozen graph has at least, in every call that succeeds.
class LeastRanks {
 public:
  // `written` are the graph's writtenTensors.
  LeastRanks(const GraphPtr& graph, const std::unordered_set<const Value*>& written);

  int64_t operator[](const Value* value) const;

 private:
  int64_t ofResult(Node* node) const;

  std::unordered_map<const Value*, int64_t> ranks_;
};

}  // namespace jitquant::passes
