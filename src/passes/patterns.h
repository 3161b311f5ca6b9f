#pragma once

#include "passes/op_table.h"

namespace jitquant::passes {

// Nodes that can run as one op. The values between them have no other user, and are never observed
// or quantized.
//
//   static layer:           layer [add] [clamp]
//   dynamic or fp16 layer:  layer [activation] [add]
//   follower:               follower [clamp]
//   pass-through op:        alone
struct Pattern {
  Node* head;
  const OpRecord* record;
  Value* output;
  Node* activation = nullptr;
  // The other operand of the add.
  std::optional<Use> residual = std::nullopt;

  // The uses of values from outside that may be quantized.
  std::vector<Use> operands() const;
};

// In execution order, each node in at most one. A layer counts if it is annotated with a scheme.
std::vector<Pattern> matchPatterns(const GraphPtr& graph);

inline Value* usedValue(const Use& use) { return use.user->input(use.offset); }

}  // namespace jitquant::passes
