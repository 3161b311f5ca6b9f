#pragma once

#include <array>

#include "kernels/attention.h"
#include "ops/dynamic/packed_tokens.h"
#include "ops/runtime/plan.h"

namespace jitquant::ops {

// Memory seen as [batch, head, row, column], with adjacent columns. Dimensions that are missing or of size 1
// broadcast.
class Heads {
 public:
  Heads() = default;
  Heads(const void* data, at::IntArrayRef sizes, at::IntArrayRef strides) : data_(const_cast<void*>(data)) {
    for (size_t dim = 0; dim + 1 < sizes.size(); ++dim)
      strides_[4 - sizes.size() + dim] = sizes[dim] == 1 ? 0 : strides[dim];
  }

  template <class T>
  kernels::StridedRows<T> rows(int64_t batch, int64_t head) const {
    return {static_cast<T*>(data_) + batch * strides_[0] + head * strides_[1], strides_[2]};
  }

  // The part that starts there.
  template <class T>
  Heads from(int64_t batch, int64_t row, int64_t column) const {
    Heads part = *this;
    if (data_ != nullptr) part.data_ = rows<T>(batch, 0)[row] + column;
    return part;
  }

 private:
  void* data_ = nullptr;
  std::array<int64_t, 3> strides_{};
};

// A row of the work is a block of kernels::kQueryBlock queries of one head.
class AttentionPlan : public Plan {
 public:
  struct Operands {
    Heads query, key, value;
    Heads addedMask, keepMask;  // optional: float32, and bool
    float scale;
    bool blindGivesNan = false;  // for a query whose added mask is all -inf, in the place of zeros
  };

  // `output` is float32 of two to four dimensions, none of them empty, with adjacent columns.
  AttentionPlan(const TensorSpec& output, int64_t keys, int64_t keyFeatures, bool causal, bool allowInt8);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  int64_t batches_, heads_, queries_, keys_, keyFeatures_;
  bool causal_, int8_;
};

// Attention within each sample of a packed batch. The masks are those of the padded batch. A block of queries
// has a row of the work for each of its keys, so that equal parts take about equal time.
class PackedAttentionPlan : public Plan {
 public:
  using Operands = AttentionPlan::Operands;

  // `output` has four dimensions, and is packed if the query is.
  PackedAttentionPlan(const TensorSpec& output, const KeptTokens& kept, bool isQueryPacked,
                      int64_t keyFeatures, bool allowInt8);

  void run(const Operands& operands, void* output, Part part) const;

 private:
  struct Sample {
    AttentionPlan plan;
    Range span;
    int64_t start;  // in the packed sequence
    Range rows;     // of the work
  };

  std::vector<Sample> samples_;
  bool isQueryPacked_;
};

}  // namespace jitquant::ops
