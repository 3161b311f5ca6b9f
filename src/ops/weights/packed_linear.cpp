#include "ops/weights/packed_linear.h"

#include <torch/library.h>

#include "ops/runtime/scratch.h"

namespace jitquant::ops {
namespace {

constexpr const char* kPrepack = "linear_prepack";

WeightColumns checkedColumns(const PlainWeight& weight) {
  checkWeightValues(kPrepack, weight.values, 2);
  return {kPrepack, weight, weight.values.size(0), weight.values.size(0)};
}

}  // namespace

PackedLinear::PackedLinear(const PlainWeight& weight) : columns_(checkedColumns(weight)) {
  const at::Tensor values = columns_.toSigned(weight.values);
  columns_.summarize(values);
  matrices_ = PackedMatrices(values, columns_, {.channels = values.size(1)}, 1);
}

void PackedLinear::readRow(int64_t row, float* output) const {
  const kernels::PackedMatrix matrix = this->matrix();
  const int64_t features = inFeatures();
  const Scratch<int8_t> line(matrix.depth), levels(features);
  kernels::unpackColumn({.channels = features}, matrix.weights, row, line.data(), levels.data());
  const int32_t zeroPoint = matrix.zeroPoints ? matrix.zeroPoints[row] : 0;
  for (int64_t i = 0; i < features; ++i) {
    output[i] = static_cast<float>(levels.data()[i] - zeroPoint) * matrix.scales[row];
  }
}

void registerPackedLinear() {
  static const auto registration =
      torch::class_<PackedLinear>("jitquant", "PackedLinear")
          .def("tile",
               [](const c10::intrusive_ptr<PackedLinear>& self) { return self->matrices().tileName(); })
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
}

}  // namespace jitquant::ops
