// Lookups in quantized tables, and in the weights of linear layers that are tied to a table.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops/runtime/float_rows.h"
#include "ops/runtime/plan.h"
#include "ops/weights/packed_embedding.h"

namespace jitquant::ops {

// A row of the work is an index.
class LookupPlan : public Plan {
 public:
  struct Operands {
    const int64_t* indices;  // all in range
    c10::function_ref<void(int64_t index, float* output)> readRow;
  };

  LookupPlan(at::IntArrayRef indexSizes, int64_t features);

  void run(const Operands& operands, void* output, Part part) const;
};

// A row of the work is a bag.
class BagPlan : public Plan {
 public:
  // With the values of aten::embedding_bag's `mode`.
  enum class Mode : uint8_t { sum, mean, max };

  struct Operands {
    const int64_t* indices;  // all in range
    const int64_t* bounds;   // bag i holds the indices from bounds[i] up to bounds[i + 1]
    const float* factors;    // optional, per index
  };

  // The table must outlive the plan. Indices equal to `skipped` are padding.
  BagPlan(const PackedEmbedding& table, int64_t bags, int64_t indices, Mode mode, int64_t skipped);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  void reduce(const Operands& operands, int64_t bag, float* target) const;

  const PackedEmbedding* table_;
  int64_t indices_;
  Mode mode_;
  int64_t skipped_;
};

}  // namespace jitquant::ops
