// Conversions between floats and bytes.
#pragma once

#include "kernels/quantize.h"
#include "ops/runtime/plan.h"

namespace jitquant::ops {

// A dense tensor goes to another dtype and keeps its strides. A row of the work is an element, in the order
// of memory.
class ConversionPlan : public Plan {
 public:
  struct Operands {
    const void* input;
    // One of each, or one per index along the axis.
    const float* scales;
    const int32_t* zeroPoints;
  };

 protected:
  ConversionPlan(const TensorSpec& output, at::ScalarType byteType, std::optional<int64_t> axis);

  // Calls convert(first element, count, quantization) on pieces that one kernel call can take.
  template <class Convert>
  void forEachPiece(const Operands& operands, Range elements, const Convert& convert) const;

 private:
  // Element i belongs to channel i / run_ % channels_.
  int64_t channels_, run_;
  bool isSigned_;
};

class QuantizePlan : public ConversionPlan {
 public:
  // `output` is uint8 or int8.
  explicit QuantizePlan(const TensorSpec& output, std::optional<int64_t> axis = {})
      : ConversionPlan(output, output.dtype, axis) {}

  [[nodiscard]] bool run(const Operands& operands, void* output, Part part) const;
};

class DequantizePlan : public ConversionPlan {
 public:
  // `input` is uint8 or int8.
  explicit DequantizePlan(const TensorSpec& input, std::optional<int64_t> axis = {})
      : ConversionPlan(TensorSpec::strided(input.sizes, input.strides, at::kFloat), input.dtype, axis) {}

  void run(const Operands& operands, void* output, Part part) const;
};

// For arguments that are already checked. The results have the strides of empty_like.
at::Tensor quantizeTensor(const char* op, const char* name, const at::Tensor& x, float scale,
                          int32_t zeroPoint, at::ScalarType dtype = at::kByte);
at::Tensor dequantizeTensor(const at::Tensor& q, float scale, int32_t zeroPoint);

}  // namespace jitquant::ops
