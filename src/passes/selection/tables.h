// Any elementwise function of one uint8 tensor is a table of 256 entries.
#pragma once

#include <unordered_set>

#include "passes/ir/annotations.h"

namespace jitquant::passes {

// The most nodes from `head` on that read only its first input, constants and one another, and of
// which only the last has other users. None are `taken`. Empty if they would all be clamps.
std::vector<Node*> tableFrom(Node* head, const std::unordered_set<Node*>& taken);

// Runs the float ops on every level of their input. Empty unless each result is a finite float32.
std::optional<at::Tensor> tableValues(const std::vector<Node*>& nodes, QParams input);
// The same, rounded to uint8.
std::optional<at::Tensor> computeTable(const std::vector<Node*>& nodes, QParams input, QParams output);

// The most levels by which one entry differs from the next.
int64_t largestStep(const at::Tensor& table);

}  // namespace jitquant::passes
