#include "ops/dynamic/linear_gated.h"

#include <torch/library.h>

namespace jitquant::ops {

void GatedLinearPlan::run(const Operands& operands, void* output, Part part) const {
  constexpr int64_t kPieceBytes = 32 << 10;
  const int64_t features = weight_->inFeatures();
  forEachRowPiece(part.rows, kPieceBytes / features, weight_->tileRows(), [&](Range piece) {
    const ScratchRows quantized(piece.size(), features);
    for (int64_t row = piece.begin; row < piece.end;) {
      const int64_t image = row / imageRows_, end = std::min(piece.end, (image + 1) * imageRows_);
      kernels::RowTransform transform = operands.transform;
      if (transform.gate) transform.gate += image * features;
      quantizeRows(operands.x.from(row), end - row, features, transform,
                   quantized.rows().from(row - piece.begin));
      row = end;
    }
    multiplyRows(quantized.rows(), *weight_, outputFrom(piece.begin, output, operands.epilogue),
                 {0, piece.size(), part.columns.begin, part.columns.end});
  });
}

namespace {

bool isGateOf(const at::Tensor& gate, const at::Tensor& x, int64_t dim) {
  return isCpuTensorOf(gate, at::kFloat) && isCpuTensorOf(x, at::kFloat) && x.dim() > 2 &&
         gate.dim() == x.dim() && (dim == 1 || dim == 1 - x.dim()) &&
         gate.sizes().slice(0, 2) == x.sizes().slice(0, 2) &&
         c10::multiply_integers(gate.sizes().slice(2)) == 1;
}

at::Tensor linearGated(const at::Tensor& a, const at::Tensor& b, int64_t dim,
                       const c10::intrusive_ptr<PackedLinear>& weight, bool rotate,
                       const OptionalTensor& shift, const OptionalTensor& gain, std::string_view activation,
                       int64_t bits) {
  const char* op = "linear_gated";
  const bool isSwapped = isGateOf(a, b, dim), isFused = isSwapped || isGateOf(b, a, dim);
  const at::Tensor x = (isFused ? channelsLast(isSwapped ? b : a, 1) : a.mul(b)).movedim(dim, -1);
  const at::Tensor gate = isFused ? (isSwapped ? a : b).contiguous() : at::Tensor();
  const FloatRows input(op, "x", x);
  const int64_t features = weight->inFeatures();
  checkFeatures(op, "x", input.features, features);
  const RowTransformArguments rounding(op, features, rotate, shift, gain, bits);
  kernels::RowTransform transform = rounding.transform();
  if (isFused) transform.gate = gate.const_data_ptr<float>();
  const int64_t imageRows = isFused ? c10::multiply_integers(x.sizes().slice(1, x.dim() - 2)) : input.count;
  return execute(GatedLinearPlan(*weight, x.sizes(), imageRows),
                 {input, transform, {parseActivation(op, activation)}});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinear();
  m.def("linear_gated(Tensor x, Tensor gate, int dim, " JITQUANT_PACKED_LINEAR
        " weight, " JITQUANT_ROW_TRANSFORM_SCHEMA ", str activation='none', int bits=8) -> Tensor",
        &linearGated);
}

}  // namespace jitquant::ops
