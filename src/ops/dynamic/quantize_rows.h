// Operators that work row by row ahead of a dynamic layer: rotation and quantization.
#pragma once

#include "kernels/quantize_rows.h"
#include "ops/runtime/float_rows.h"
#include "ops/runtime/plan.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {

using kernels::QuantizedRows;

// The operators' pair of `q` and `row_params`.
struct QuantizedTensor {
  // Uninitialized.
  explicit QuantizedTensor(c10::IntArrayRef sizes);
  // Checked, and contiguous. Only to be read.
  QuantizedTensor(const char* op, const at::Tensor& q, const at::Tensor& rowParams);

  at::Tensor levels, params;
  QuantizedRows rows;
  int64_t count, features;
};

#define JITQUANT_ROW_TRANSFORM_SCHEMA "bool rotate=False, Tensor? shift=None, Tensor? gain=None"

// The arguments of JITQUANT_ROW_TRANSFORM_SCHEMA, and the last one, `bits`, checked.
class RowTransformArguments {
 public:
  RowTransformArguments(const char* op, int64_t features, bool rotate, const OptionalTensor& shift,
                        const OptionalTensor& gain, int64_t bits)
      : shift_(op, "shift", shift, features),
        gain_(op, "gain", gain, features),
        rotate_(rotate),
        greatestLevel_(bits == 8 ? 255 : 127) {
    TORCH_CHECK_VALUE(bits == 8 || bits == 7, "jitquant::", op, ": bits must be 8 or 7, not ", bits);
  }

  kernels::RowTransform transform() const {
    return {shift_.data(), gain_.data(), rotate_, nullptr, greatestLevel_};
  }

 private:
  FeatureVector shift_, gain_;
  bool rotate_;
  uint8_t greatestLevel_;
};

// Working memory for quantized rows. The multiply reads whole steps, and so may pass the end of a row.
class ScratchRows {
 public:
  ScratchRows(int64_t count, int64_t features)
      : stride_(kernels::roundUp(features, kCacheLine)), levels_(count * stride_), params_(count) {}

  QuantizedRows rows() const { return {levels_.data(), stride_, params_.data()}; }

 private:
  static constexpr int64_t kCacheLine = 64;

  int64_t stride_;
  Scratch<uint8_t> levels_;
  Scratch<kernels::RowParams> params_;
};

// On the calling thread.
void quantizeRows(RowPointer input, int64_t count, int64_t features, const kernels::RowTransform& transform,
                  const QuantizedRows& output);

// For steps that take each row by itself and keep its length. A row of the work is such a row.
class RowPlan : public Plan {
 protected:
  RowPlan(at::IntArrayRef sizes, at::ScalarType dtype)
      : Plan(TensorSpec::contiguous(sizes, dtype)), features_(sizes.back()) {
    work_ = rowWork(rowCount(sizes), features_);
  }

  int64_t features_;
};

class RotatePlan : public RowPlan {
 public:
  using Operands = RowPointer;

  explicit RotatePlan(at::IntArrayRef sizes) : RowPlan(sizes, at::kFloat) {}

  void run(const Operands& x, void* output, Part part) const;
};

// The output holds the levels.
class QuantizeRowsPlan : public RowPlan {
 public:
  struct Operands {
    RowPointer x;
    kernels::RowTransform transform;
    kernels::RowParams* params;  // a second output
  };

  explicit QuantizeRowsPlan(at::IntArrayRef sizes) : RowPlan(sizes, at::kByte) {}

  void run(const Operands& operands, void* output, Part part) const;
};

class DequantizeRowsPlan : public RowPlan {
 public:
  using Operands = QuantizedRows;

  explicit DequantizeRowsPlan(at::IntArrayRef sizes) : RowPlan(sizes, at::kFloat) {}

  void run(const Operands& q, void* output, Part part) const;
};

}  // namespace jitquant::ops
