#pragma once

#include "ops/dynamic/quantize_rows.h"
#include "ops/runtime/scratch.h"
#include "ops/weights/packed_linear.h"

namespace jitquant::ops {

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

void multiplyRows(const QuantizedRows& input, const PackedLinear& weight, const kernels::FloatOutput& output,
                  const kernels::OutputBlock& block);

// The dequantized weights of one output feature.
void readWeightRow(const PackedLinear& weight, int64_t row, float* output);

}  // namespace jitquant::ops
