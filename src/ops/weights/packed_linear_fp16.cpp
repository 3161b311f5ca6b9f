#include "ops/weights/packed_linear_fp16.h"

#include <ATen/ops/constant_pad_nd.h>
#include <torch/library.h>

#include "kernels/packed_matrix.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/tensors.h"
#include "ops/weights/packed_state.h"

namespace jitquant::ops {
namespace {

using PackedFp16 = c10::intrusive_ptr<PackedLinearFp16>;

at::Tensor toFp16(const at::Tensor& x) {
  constexpr double kLargest = 65504;
  return x.clamp(-kLargest, kLargest).to(at::kHalf);
}

PackedState save(const PackedLinearFp16& packed) {
  const auto [weight, bias] = packed.unpack();
  return {kFormatVersion, {}, bias ? std::vector{weight, *bias} : std::vector{weight}};
}

PackedFp16 load(const PackedState& state) {
  checkSavedState(state);
  const auto& [version, integers, tensors] = state;
  TORCH_CHECK(integers.empty() && (tensors.size() == 1 || tensors.size() == 2) &&
                  tensors[0].scalar_type() == at::kHalf,
              "jitquant: a saved fp16 weight is damaged");
  return c10::make_intrusive<PackedLinearFp16>(
      tensors[0], tensors.size() == 2 ? OptionalTensor(tensors[1]) : std::nullopt);
}

}  // namespace

PackedLinearFp16::PackedLinearFp16(const at::Tensor& weight, const OptionalTensor& bias)
    : tile_(JITQUANT_DISPATCH(activeIsa(), kernels::fp16Tile)()), hasBias_(bias.has_value()) {
  const char* op = "linear_fp16_prepack";
  checkTensor(op, "weight", weight, {at::kFloat, at::kHalf});
  TORCH_CHECK_VALUE(weight.dim() == 2 && weight.numel() > 0, "jitquant::", op,
                    ": weight must have shape [out, in], with neither empty, but has ", weight.sizes());
  outFeatures_ = weight.size(0);
  inFeatures_ = weight.size(1);
  const FeatureVector offsets(op, "bias", bias, outFeatures_);

  const int64_t panels = kernels::divideUp(outFeatures_, tile_.columns), padded = panels * tile_.columns;
  panels_ = emptyWeight({panels, inFeatures_, tile_.columns}, at::kHalf);
  panels_.transpose(1, 2).copy_(at::constant_pad_nd(toFp16(weight.detach()), {0, 0, 0, padded - outFeatures_})
                                    .reshape({panels, tile_.columns, inFeatures_}));
  bias_ = emptyWeight({padded}, at::kFloat).zero_();
  if (hasBias_) std::copy_n(offsets.data(), outFeatures_, bias_.mutable_data_ptr<float>());
}

std::tuple<at::Tensor, OptionalTensor> PackedLinearFp16::unpack() const {
  const at::Tensor padded = panels_.transpose(1, 2).reshape({bias_.numel(), inFeatures_});
  return {padded.narrow(0, 0, outFeatures_).clone(at::MemoryFormat::Contiguous),
          hasBias_ ? OptionalTensor(bias_.narrow(0, 0, outFeatures_).clone()) : std::nullopt};
}

void PackedLinearFp16::readRow(int64_t row, float* output) const {
  const int64_t lane = row % tile_.columns;
  const at::Half* source = panels_.const_data_ptr<at::Half>() + (row - lane) * inFeatures_ + lane;
  for (int64_t i = 0; i < inFeatures_; ++i) output[i] = source[i * tile_.columns];
}

void PackedLinearFp16::multiply(const float* input, int64_t stride, const kernels::FloatOutput& output,
                                const kernels::OutputBlock& block) const {
  const kernels::Fp16Weights weights{static_cast<const uint16_t*>(panels_.const_data_ptr()),
                                     bias_.const_data_ptr<float>(), inFeatures_};
  JITQUANT_DISPATCH(activeIsa(), kernels::linearFp16)(input, stride, weights, output, block);
}

void registerPackedLinearFp16() {
  static const auto registration = torch::class_<PackedLinearFp16>("jitquant", "PackedLinearFp16")
                                       .def_pickle([](const PackedFp16& self) { return save(*self); },
                                                   [](const PackedState& state) { return load(state); });
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinearFp16();
  m.def("linear_fp16_prepack(Tensor weight, Tensor? bias=None) -> " JITQUANT_PACKED_LINEAR_FP16,
        [](const at::Tensor& weight, const OptionalTensor& bias) {
          return c10::make_intrusive<PackedLinearFp16>(weight, bias);
        });
  m.def("linear_fp16_unpack(" JITQUANT_PACKED_LINEAR_FP16 " packed) -> (Tensor, Tensor?)",
        [](const PackedFp16& packed) { return packed->unpack(); });
  m.def("round_to_fp16(Tensor x) -> Tensor", [](const at::Tensor& x) {
    checkTensor("round_to_fp16", "x", x, {at::kFloat});
    return toFp16(x).to(at::kFloat);
  });
}

}  // namespace jitquant::ops
