#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// Added to the scores, unless it has a `fill`: then it says where that replaces them.
struct Mask {
  Value* tensor;
  std::optional<double> fill = std::nullopt;
  bool fillsWhereTrue = true;
};

// softmax(masks(query @ transposedKey * scale), dim) @ value
struct WrittenAttention {
  Value* query = nullptr;
  Value* transposedKey = nullptr;
  Value* value = nullptr;
  double scale = 1;
  int64_t dim = -1;
  // Both in execution order. Each node is the only user of the one before, and nothing else writes to a
  // tensor between them.
  std::vector<Mask> masks;
  std::vector<Node*> nodes;

  std::vector<Value*> operands() const { return {query, transposedKey, value}; }
};

// Empty unless `softmax` is the middle of such a chain.
std::optional<WrittenAttention> matchWrittenAttention(Node* softmax);

}  // namespace jitquant::passes
