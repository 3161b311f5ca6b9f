#include "ops/static/values/operand.h"

#include "ops/runtime/arguments.h"
#include "ops/static/values/quantize.h"

namespace jitquant::ops {

Operand::Operand(const char* op, const char* name, const at::Tensor& tensor, double scale, int64_t zeroPoint)
    : tensor(tensor),
      scale(checkedScale(op, "an input's scale", scale)),
      zeroPoint(checkedZeroPoint(op, "an input's zero point", zeroPoint)) {
  if (isQuantized()) checkTensor(op, name, tensor, {at::kByte});
}

bool Operand::suitsKernels() const { return isQuantized() || isCpuTensorOf(tensor, at::kFloat); }

at::Tensor Operand::real() const {
  return isQuantized() ? dequantizeTensor(tensor, scale, zeroPoint) : tensor.detach();
}

}  // namespace jitquant::ops
