// A dynamic pointwise convolution that applies a squeeze-and-excite gate while it quantizes its input.
#include <torch/library.h>

#include "ops/dynamic/linear_dynamic.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/layout.h"

namespace jitquant::ops {
namespace {

bool isGateOf(const at::Tensor& gate, const at::Tensor& x, int64_t dim) {
  return isCpuTensorOf(gate, at::kFloat) && isCpuTensorOf(x, at::kFloat) && x.dim() > 2 &&
         gate.dim() == x.dim() && (dim == 1 || dim == 1 - x.dim()) &&
         gate.sizes().slice(0, 2) == x.sizes().slice(0, 2) &&
         c10::multiply_integers(gate.sizes().slice(2)) == 1;
}

at::Tensor linearGated(const at::Tensor& a, const at::Tensor& b, int64_t dim,
                       const c10::intrusive_ptr<PackedLinear>& weight, bool rotate,
                       const OptionalTensor& shift, const OptionalTensor& gain, std::string_view activation) {
  const char* op = "linear_gated";
  const bool isSwapped = isGateOf(a, b, dim), isFused = isSwapped || isGateOf(b, a, dim);
  const at::Tensor x = (isFused ? channelsLast(isSwapped ? b : a, 1) : a.mul(b)).movedim(dim, -1);
  const at::Tensor gate = isFused ? (isSwapped ? a : b).contiguous() : at::Tensor();
  const float* gates = isFused ? gate.const_data_ptr<float>() : nullptr;
  const FloatRows input(op, "x", x);
  const int64_t features = weight->inFeatures();
  checkFeatures(op, "x", input.features, features);
  const FeatureVector shifts(op, "shift", shift, features), gains(op, "gain", gain, features);
  const LayerOutput output(op, x.sizes(), weight->outFeatures(), activation, std::nullopt);
  const int64_t imageRows = isFused ? c10::multiply_integers(x.sizes().slice(1, x.dim() - 2)) : input.count;

  constexpr int64_t kPieceBytes = 32 << 10;
  parallelMultiply(input.count, weight->outFeatures(), features, features, [&](Range rows, Range columns) {
    const Scratch<float> scratch(2 * features);
    forEachRowPiece(rows, kPieceBytes / features, weight->tile().rows, [&](Range piece) {
      const ScratchRows quantized(piece.size(), features);
      for (int64_t row = piece.begin; row < piece.end;) {
        const int64_t image = row / imageRows, end = std::min(piece.end, (image + 1) * imageRows);
        JITQUANT_DISPATCH(activeIsa(), kernels::quantizeRows)
        (input[row], input.stride, end - row, features,
         {shifts.data(), gains.data(), rotate, gates ? gates + image * features : nullptr}, scratch.data(),
         quantized.rows().from(row - piece.begin));
        row = end;
      }
      multiplyRows(quantized.rows(), *weight, output.from(piece.begin),
                   {0, piece.size(), columns.begin, columns.end});
    });
  });
  return output.finish();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinear();
  m.def("linear_gated(Tensor x, Tensor gate, int dim, " JITQUANT_PACKED_LINEAR
        " weight, " JITQUANT_ROW_TRANSFORM_SCHEMA ", str activation='none') -> Tensor",
        &linearGated);
}

}  // namespace jitquant::ops
