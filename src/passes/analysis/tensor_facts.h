#pragma once

#include <unordered_map>

#include "passes/ir/ir.h"

namespace jitquant::passes {

// The finest of the quantized layers that a tensor is computed from, with no other layer in between.
enum class Source : uint8_t { Float, Int8, Fp16 };

// What holds for a tensor in every call that succeeds.
struct TensorFacts {
  std::optional<int64_t> rank;
  bool isFloat32 = false;
  Source source = Source::Float;
};

// The facts of the tensors that a graph has now. Of later ones, nothing is known.
class Facts {
 public:
  explicit Facts(const GraphPtr& graph);

  TensorFacts operator[](const Value* value) const;

 private:
  void visitBranches(Node* node);
  std::optional<int64_t> rankOfResult(Node* node) const;
  std::optional<int64_t> broadcastRank(Node* node) const;
  bool givesFloat32(Node* node) const;
  Source sourceOfResult(Node* node) const;

  std::unordered_map<const Value*, TensorFacts> facts_;
};

}  // namespace jitquant::passes
