#include <c10/util/strides.h>
#include <torch/library.h>

#include <cstring>

#include "kernels/conv.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/parallel.h"
#include "ops/runtime/scratch.h"
#include "ops/static/layers/layer.h"
#include "ops/weights/packed_linear.h"

namespace jitquant::ops {
namespace {

constexpr const char* kPrepack = "linear_prepack";

WeightColumns checkedColumns(const PlainWeight& weight) {
  checkWeightValues(kPrepack, weight.values, 2);
  return {kPrepack, weight, weight.values.size(0), weight.values.size(0)};
}

void multiplyStaticRows(const LayerCall& call, const PackedLinear& weight, const kernels::Epilogue& epilogue,
                        float inputScale) {
  const c10::MaybeOwned<at::Tensor> x = call.x.expect_contiguous();
  const int64_t features = weight.inFeatures();
  const kernels::PackedMatrix matrix = weight.matrix();
  const kernels::Isa isa = activeIsa();
  const bool isFloat = x->scalar_type() == at::kFloat;
  const void* input = x->const_data_ptr();

  parallelMultiply(x->numel() / features, matrix.columns, features, features, [&](Range rows, Range columns) {
    const auto multiply = [&](const uint8_t* bytes, int64_t firstRow, int64_t count) {
      const int64_t segmentOffset = 0;
      const kernels::ConvArgs args{.input = bytes,
                                   .grid = {.sizes = {1, 1, count}, .steps = {0, 0, features}},
                                   .segmentOffsets = &segmentOffset,
                                   .inputScale = inputScale,
                                   .inputZeroPoint = call.xZeroPoint,
                                   .pixelEnd = count,
                                   .columnBegin = columns.begin,
                                   .columnEnd = columns.end,
                                   .outputStart = firstRow * matrix.columns,
                                   .outputStride = matrix.columns,
                                   .epilogue = epilogue};
      JITQUANT_DISPATCH(isa, kernels::convolve)(args, matrix);
    };
    if (!isFloat && features == matrix.depth) {
      return multiply(static_cast<const uint8_t*>(input) + rows.begin * features, rows.begin, rows.size());
    }
    // Rows are converted a block at a time, so that they are used while in cache.
    const int64_t stagedRows = weight.tile().blockRows;
    // The tile reads whole steps, so it may pass the end of the last row.
    const Scratch<uint8_t> staged(std::min(rows.size(), stagedRows) * features + kernels::kDepthStep);
    for (int64_t row = rows.begin; row < rows.end; row += stagedRows) {
      const int64_t count = std::min(rows.end - row, stagedRows);
      if (isFloat) {
        checkFinite(
            call.op, "x",
            JITQUANT_DISPATCH(isa, kernels::quantize)(static_cast<const float*>(input) + row * features,
                                                      call.quantization(), staged.data(), count * features));
      } else {
        std::memcpy(staged.data(), static_cast<const uint8_t*>(input) + row * features, count * features);
      }
      multiply(staged.data(), row, count);
    }
  });
}

at::Tensor linear(const at::Tensor& x, double xScale, int64_t xZeroPoint,
                  const c10::intrusive_ptr<PackedLinear>& weight, std::optional<double> scale,
                  int64_t zeroPoint, std::optional<double> min, std::optional<double> max,
                  const std::optional<at::Tensor>& residual, double residualScale, int64_t residualZeroPoint,
                  std::string_view activation, double alpha, const std::optional<at::Tensor>& gains) {
  const char* op = "linear";
  const LayerCall call(op, x, xScale, xZeroPoint, {op, scale, zeroPoint, min, max}, residual, residualScale,
                       residualZeroPoint, {op, activation, alpha, gains, weight->outFeatures()});
  TORCH_CHECK(x.dim() >= 1 && x.sizes().back() == weight->inFeatures(), "jitquant::linear: x must have ",
              weight->inFeatures(), " features in its last dimension, but its shape is ", x.sizes());
  at::DimVector sizes(x.sizes());
  sizes.back() = weight->outFeatures();
  at::Tensor output = call.run(sizes, c10::contiguous_strides(sizes), weight->largestOutput(call.xScale),
                               [&](const kernels::Epilogue& epilogue, float inputScale) {
                                 multiplyStaticRows(call, *weight, epilogue, inputScale);
                               });
  return output.contiguous();
}

}  // namespace

PackedLinear::PackedLinear(const PlainWeight& weight) : columns_(checkedColumns(weight)) {
  const at::Tensor values = columns_.toSigned(weight.values);
  columns_.summarize(values);
  matrices_ = PackedMatrices(values, columns_, {.channels = values.size(1)}, 1);
}

void registerPackedLinear() {
  static const auto registration =
      torch::class_<PackedLinear>("jitquant", "PackedLinear")
          .def_pickle([](const c10::intrusive_ptr<PackedLinear>& self) { return self->unpack().save(); },
                      [](const PackedState& state) {
                        const auto [weight, geometry] = PlainWeight::load(state);
                        TORCH_CHECK(geometry.empty(), "jitquant: a saved linear weight is damaged");
                        return c10::make_intrusive<PackedLinear>(weight);
                      });
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinear();
  m.def("linear_prepack(" JITQUANT_WEIGHT_SCHEMA "=None) -> " JITQUANT_PACKED_LINEAR,
        [](const at::Tensor& weight, const at::Tensor& scales, const at::Tensor& zeroPoints,
           const std::optional<at::Tensor>& bias) {
          return c10::make_intrusive<PackedLinear>(PlainWeight{weight, scales, zeroPoints, bias});
        });
  m.def("linear_unpack(" JITQUANT_PACKED_LINEAR " packed) -> (" JITQUANT_WEIGHT_SCHEMA ")",
        [](const c10::intrusive_ptr<PackedLinear>& packed) { return packed->unpack().asTuple(); });
  m.def("linear" JITQUANT_LAYER_SCHEMA(JITQUANT_PACKED_LINEAR), &linear);
}

}  // namespace jitquant::ops
