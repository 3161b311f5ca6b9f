#pragma once

#include <unordered_map>

#include "passes/analysis/stored_values.h"

namespace jitquant::passes {

// The finest of the quantized layers that a tensor is computed from, with no other layer in between.
enum class Source : uint8_t { Float, Int8, Fp16 };

// What holds for a tensor in every call that succeeds.
struct TensorFacts {
  std::optional<int64_t> rank;
  bool isFloat32 = false;
  Source source = Source::Float;
};

// The facts of the tensors that a graph has now. Of later ones, nothing is known unless they inherit it.
class Facts {
 public:
  // Before freezing, `stored` gives the dtypes of attributes and of what is computed from them.
  explicit Facts(const GraphPtr& graph, StoredValues* stored = nullptr);

  TensorFacts operator[](const Value* value) const;

  // Also true if a layer with a float32 weight has read the value by the time that `where` runs.
  bool isFloat32At(const Value* value, const Node* where) const;

  // For a pass that makes `value` stand for `original`.
  void inherit(const Value* value, const Value* original) { facts_[value] = (*this)[original]; }

 private:
  void visitBranches(Node* node);
  std::optional<int64_t> rankOfResult(Node* node) const;
  std::optional<int64_t> broadcastRank(Node* node) const;
  bool givesFloat32(Node* node) const;
  bool hasFloat32Weight(Node* node) const;
  Source sourceOfResult(Node* node) const;

  StoredValues* stored_;
  std::unordered_map<const Value*, TensorFacts> facts_;
};

}  // namespace jitquant::passes
