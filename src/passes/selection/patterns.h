#pragma once

#include "passes/records/op_table.h"

namespace jitquant::passes {

// Nodes that can run as one op. The values between them have no other user, and are never observed
// or quantized.
//
//   static layer:           layer [activation [gains]] [add] [clamp]
//   dynamic or fp16 layer:  layer [activation] [add]
//   follower:               follower [activation] [clamp]
//   table:                  elementwise ops that read one tensor and constants. It counts as a follower.
//   cat, pass-through op:   alone. An op that splits a tensor has a pattern for each piece.
struct Pattern {
  Node* head;
  const OpRecord* record;
  Value* output;
  Node* activation = nullptr;
  // The product with a constant per channel.
  Node* gains = nullptr;
  // The other operand of the add.
  std::optional<Use> residual = std::nullopt;
  Node* clamp = nullptr;
  // All the nodes of a table, in order.
  std::vector<Node*> table = {};
  // Its 256 results, once it has been selected.
  std::optional<at::Tensor> entries = std::nullopt;
  // The first input is the result of a static layer, and so is float32.
  bool followsStaticLayer = false;

  // Set once it has been selected, if the scale of its result is only a first guess: the magnitude below
  // which a sample is too quiet for it. It is 0 for a float result.
  std::optional<double> quietBelow = std::nullopt;
  // A clamp that all readers apply anyway. What lies beyond it need not fit the scale.
  Bounds readerBounds = {};

  // The uses of values from outside that may be quantized.
  std::vector<Use> operands() const;
};

// In execution order. A layer counts if it is annotated with a scheme. With `isTrained`, a use that has
// parameters must be rounded, so it cannot lie inside a pattern.
std::vector<Pattern> matchPatterns(const GraphPtr& graph, bool isTrained = false);

}  // namespace jitquant::passes
