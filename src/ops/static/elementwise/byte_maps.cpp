#include "ops/static/elementwise/byte_maps.h"

#include <algorithm>
#include <cmath>

#include "kernels/relu.h"
#include "kernels/table.h"
#include "ops/runtime/active_isa.h"
#include "ops/static/values/follower.h"
#include "ops/static/values/operand.h"
#include "ops/static/values/output_format.h"
#include "ops/static/values/quantize.h"
#include "ops/static/values/samples.h"

namespace jitquant::ops {

void ReluPlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t start = part.rows.begin;
  JITQUANT_DISPATCH(activeIsa(), kernels::relu)(operands.q + start, operands.zeroPoint,
                                                static_cast<uint8_t*>(output) + start, part.rows.size());
}

void TablePlan::run(const Operands& operands, void* output, Part part) const {
  const int64_t start = part.rows.begin;
  JITQUANT_DISPATCH(activeIsa(), kernels::applyTable)(
      operands.q + start, operands.table, static_cast<uint8_t*>(output) + start, part.rows.size());
}

namespace {

at::Tensor relu(const at::Tensor& q, int64_t zeroPoint) {
  checkTensor("relu", "q", q, {at::kByte, at::kFloat});
  if (q.scalar_type() == at::kFloat) return q.detach().relu();
  const auto zero = static_cast<uint8_t>(checkedZeroPoint("relu", "zero_point", zeroPoint));
  const at::Tensor input = dense(q);
  return execute(ReluPlan(TensorSpec::of(input)), {input.const_data_ptr<uint8_t>(), zero});
}

at::Tensor clamp(const at::Tensor& x, double xScale, int64_t xZeroPoint, Bound scale, int64_t zeroPoint,
                 Bound min, Bound max) {
  const char* op = "clamp";
  const Operand operand(op, "x", x, xScale, xZeroPoint);
  const OutputFormat format(op, scale, zeroPoint, min, max);
  if (!operand.isQuantized() || scale != xScale || zeroPoint != xZeroPoint)
    return format.finish(op, operand.real().clone());
  const kernels::Epilogue levels = format.epilogue(nullptr);
  return x.clamp(std::lrint(levels.low), std::lrint(levels.high));
}

at::Tensor applyTable(const at::Tensor& q, const at::Tensor& table) {
  checkTensor("apply_table", "q", q, {at::kByte});
  checkTensor("apply_table", "table", table, {at::kByte});
  TORCH_CHECK_VALUE(table.numel() == kernels::kTableSize, "jitquant::apply_table: table must have ",
                    kernels::kTableSize, " elements, but has ", table.numel());
  const at::Tensor input = dense(q), entries = table.contiguous();
  return execute(TablePlan(TensorSpec::of(input)),
                 {input.const_data_ptr<uint8_t>(), entries.const_data_ptr<uint8_t>()});
}

// Gives the samples that the table cannot serve, and their real values, for the function itself.
std::tuple<at::Tensor, at::Tensor, Samples> tryTable(const at::Tensor& x, double xScale, int64_t xZeroPoint,
                                                     const at::Tensor& table, double scale, int64_t zeroPoint,
                                                     double quietBelow) {
  const char* op = "try_table";
  checkTensor(op, "x", x, {at::kByte, at::kFloat});
  const Operand operand(op, "x", x, xScale, xZeroPoint);
  const at::Tensor bytes =
      operand.isQuantized() ? x : quantizeTensor(op, "x", x, operand.scale, operand.zeroPoint);
  at::Tensor rounded = applyTable(bytes, table);
  const Grid grid(checkedScale(op, "scale", scale), checkedZeroPoint(op, "zero_point", zeroPoint));
  Samples unusual = misfitsOfResult(rounded, grid, quietBelow, ClipWatch());
  if (!operand.isQuantized())
    unusual = joined(unusual, samplesOffGrid(x, bytes, {operand.scale, operand.zeroPoint}));
  at::Tensor real = unusual.empty() ? emptyActivation({0}, at::kFloat) : operand.real();
  return {std::move(rounded), std::move(real), std::move(unusual)};
}

at::Tensor mendSamples(const at::Tensor& q, double scale, int64_t zeroPoint, const at::Tensor& exact,
                       at::IntArrayRef samples) {
  const char* op = "mend_samples";
  if (samples.empty()) return q;
  checkTensor(op, "q", q, {at::kByte});
  TORCH_CHECK_VALUE(exact.sizes() == q.sizes(), "jitquant::", op, ": exact must have the shape of q");
  return withExactSamples(q,
                          {checkedScale(op, "scale", scale), checkedZeroPoint(op, "zero_point", zeroPoint)},
                          exact, samples.vec());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  m.def("relu(Tensor q, int zero_point) -> Tensor", &relu);
  defineFollower(m, "clamp(" JITQUANT_OPERAND_SCHEMA("x") ", " JITQUANT_EPILOGUE_SCHEMA ") -> Tensor",
                 &clamp);
  m.def("apply_table(Tensor q, Tensor table) -> Tensor", &applyTable);
  m.def("try_table(" JITQUANT_OPERAND_SCHEMA("x") ", Tensor table, float scale, int zero_point, float quiet_below) -> (Tensor q, Tensor real, int[] samples)", &tryTable);
  m.def("mend_samples(Tensor(a) q, float scale, int zero_point, Tensor exact, int[] samples) -> Tensor(a)",
        &mendSamples);
}

}  // namespace jitquant::ops
