// Tensors stay channels-last between int8 convolutions, and get the strides of the float model wherever
// those can be seen. Strides depend on the inputs of each call, so the graph itself has to track them.
#pragma once

#include <variant>

#include "passes/selection/patterns.h"

namespace jitquant::passes {

// One call to insert. It computes the order of dimensions that a tensor has in the float model, or it is a
// jitquant::restore_layout, which gives a tensor such an order.
struct LayoutStep {
  struct Result {
    size_t step;

    bool operator==(const Result&) const = default;
  };
  // A use stands for the value that it has when the step is inserted.
  using Input = std::variant<Result, Use, Value*>;

  Symbol op;
  // Null if no restore_layout depends on the step, which is then left out.
  Node* before;
  std::vector<std::pair<const char*, Input>> inputs = {};
  // prim::Constant: the order.
  std::vector<int64_t> dims = {};
  // restore_layout: the uses that get its result.
  std::vector<Use> readers = {};
};

// In execution order, for a graph in which the patterns `fused` become operators.
std::vector<LayoutStep> planLayouts(const GraphPtr& graph, const std::vector<Pattern>& fused);

}  // namespace jitquant::passes
