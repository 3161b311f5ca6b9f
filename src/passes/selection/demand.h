#pragma once

#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {

// What the readers of a uint8 value need of it, behind the ops that only pass it on.
struct Demand {
  // They all clamp it at least so tightly. Zero lies within, so padding commutes with this clamp.
  Bounds bounds;
  // The greatest magnitude that one of them was calibrated for. The value's own range may be wider.
  double magnitude = 0;
};

Demand demandOn(const Value* value);

}  // namespace jitquant::passes
