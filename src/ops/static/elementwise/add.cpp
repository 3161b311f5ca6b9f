#include "ops/static/elementwise/add.h"

#include <cmath>

#include "kernels/add.h"
#include "ops/runtime/active_isa.h"
#include "ops/static/elementwise/broadcast.h"
#include "ops/static/values/follower.h"

namespace jitquant::ops {

void AddPlan::run(const Operands& operands, void* output, Part part) const {
  const auto& [a, b, format] = operands;
  kernels::Epilogue epilogue = format.epilogue(output);
  format.addResidual(epilogue, b);
  JITQUANT_DISPATCH(activeIsa(), kernels::add)(a.bytes, format.relative(a.scale), a.zeroPoint, epilogue,
                                               part.rows.begin, part.rows.end);
}

namespace {

template <int kSign>
at::Tensor addScaled(const at::Tensor& a, double aScale, int64_t aZeroPoint, const at::Tensor& b,
                     double bScale, int64_t bZeroPoint, const at::Scalar& alpha, Bound scale,
                     int64_t zeroPoint, Bound min, Bound max) {
  const char* op = kSign > 0 ? "add" : "sub";
  checkTensor(op, "a", a, {at::kByte, at::kFloat});
  checkTensor(op, "b", b, {at::kByte, at::kFloat});
  const OutputFormat format(op, scale, zeroPoint, min, max);
  const float inputScale = checkedScale(op, "a_scale", aScale);
  const int32_t inputZeroPoint = checkedZeroPoint(op, "a_zero_point", aZeroPoint);
  const auto otherScale = static_cast<float>(kSign * alpha.toDouble() * checkedScale(op, "b_scale", bScale));
  TORCH_CHECK_VALUE(std::isfinite(otherScale), "jitquant::", op, ": alpha times b_scale must be finite");
  if (a.scalar_type() == at::kFloat || b.scalar_type() == at::kFloat) {
    const at::Tensor other = Operand(op, "b", b, bScale, bZeroPoint).real();
    return format.finish(op,
                         Operand(op, "a", a, aScale, aZeroPoint).real().add(other, kSign * alpha.toDouble()));
  }

  const AddPlan plan(binaryResult(TensorSpec::of(a), TensorSpec::of(b), format.dtype()));
  const int32_t otherZeroPoint = checkedZeroPoint(op, "b_zero_point", bZeroPoint);
  const at::Tensor first = broadcastLike(a, plan.output()), second = broadcastLike(b, plan.output());
  return execute(plan, {realValues(first, inputScale, inputZeroPoint),
                        realValues(second, otherScale, otherZeroPoint), format});
}

at::Tensor add(const at::Tensor& a, double aScale, int64_t aZeroPoint, const at::Tensor& b, double bScale,
               int64_t bZeroPoint, Bound scale, int64_t zeroPoint, Bound min, Bound max) {
  return addScaled<1>(a, aScale, aZeroPoint, b, bScale, bZeroPoint, 1, scale, zeroPoint, min, max);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  defineFollower(m, "add" JITQUANT_BINARY_SCHEMA(JITQUANT_EPILOGUE_SCHEMA), &add);
  defineFollower(m, "add_scaled" JITQUANT_BINARY_SCHEMA("Scalar alpha, " JITQUANT_EPILOGUE_SCHEMA),
                 &addScaled<1>);
  defineFollower(m, "sub" JITQUANT_BINARY_SCHEMA("Scalar alpha=1, " JITQUANT_EPILOGUE_SCHEMA),
                 &addScaled<-1>);
}

}  // namespace jitquant::ops
