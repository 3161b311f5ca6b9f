// The ways into and out of a PackedConv: the prepack and unpack operators, and saved files.
#include <torch/library.h>

#include "ops/weights/packed_conv.h"

namespace jitquant::ops {
namespace {

// In format version 1, a weight in Winograd form saves this and its padding. The geometry of any other starts
// with its number of dimensions.
constexpr int64_t kSavedWinograd = -1;

PackedState saveConv(const c10::intrusive_ptr<PackedConv>& packed) {
  const ConvGeometry& geometry = packed->geometry();
  if (!packed->isWinograd()) return packed->unpack().save(geometry.save());
  return packed->unpack().save(
      {kSavedWinograd, geometry.directAxis(1).padding, geometry.directAxis(2).padding});
}

c10::intrusive_ptr<PackedConv> loadConv(const PackedState& state) {
  const auto [weight, geometry] = PlainWeight::load(state);
  if (geometry.size() == 3 && geometry[0] == kSavedWinograd) {
    return c10::make_intrusive<PackedConv>(weight, PackedConv::Winograd{at::IntArrayRef(geometry).slice(1)});
  }
  return c10::make_intrusive<PackedConv>(weight, ConvGeometry::load(geometry, weight.values));
}

template <int kDims, bool kTransposed>
UnpackedWeight unpack(const c10::intrusive_ptr<PackedConv>& weight) {
  TORCH_CHECK_TYPE(!weight->isWinograd(), "jitquant::", convName(kDims, kTransposed),
                   "_unpack: weight is in Winograd form. Use conv2d_winograd_unpack.");
  weight->geometry().checkKind(kDims, kTransposed);
  return weight->unpack().asTuple();
}

template <int kDims>
c10::intrusive_ptr<PackedConv> prepack(const at::Tensor& weight, const at::Tensor& scales,
                                       const at::Tensor& zeroPoints, const std::optional<at::Tensor>& bias,
                                       at::IntArrayRef stride, at::IntArrayRef padding,
                                       at::IntArrayRef dilation, int64_t groups) {
  return c10::make_intrusive<PackedConv>(
      PlainWeight{weight, scales, zeroPoints, bias},
      ConvGeometry({kDims, false, stride, padding, 0, dilation, groups}, weight));
}

template <int kDims>
c10::intrusive_ptr<PackedConv> prepackTransposed(const at::Tensor& weight, const at::Tensor& scales,
                                                 const at::Tensor& zeroPoints,
                                                 const std::optional<at::Tensor>& bias,
                                                 at::IntArrayRef stride, at::IntArrayRef padding,
                                                 at::IntArrayRef outputPadding, int64_t groups,
                                                 at::IntArrayRef dilation) {
  return c10::make_intrusive<PackedConv>(
      PlainWeight{weight, scales, zeroPoints, bias},
      ConvGeometry({kDims, true, stride, padding, outputPadding, dilation, groups}, weight));
}

template <int kDims, bool kTransposed>
void definePacking(torch::Library& m) {
  const std::string name = convName(kDims, kTransposed);
  const std::string list = c10::str(", int[", kDims, "] ");
  const std::string start =
      c10::str(name, "_prepack(" JITQUANT_WEIGHT_SCHEMA "=None", list, "stride=1", list, "padding=0");
  if constexpr (kTransposed) {
    m.def(
        c10::str(start, list, "output_padding=0, int groups=1", list, "dilation=1) -> " JITQUANT_PACKED_CONV)
            .c_str(),
        &prepackTransposed<kDims>);
  } else {
    m.def(c10::str(start, list, "dilation=1, int groups=1) -> " JITQUANT_PACKED_CONV).c_str(),
          &prepack<kDims>);
  }
  m.def((name + "_unpack(" JITQUANT_PACKED_CONV " packed) -> (" JITQUANT_WEIGHT_SCHEMA ")").c_str(),
        &unpack<kDims, kTransposed>);
}

c10::intrusive_ptr<PackedConv> prepackWinograd(const at::Tensor& weight, const at::Tensor& scales,
                                               const at::Tensor& zeroPoints,
                                               const std::optional<at::Tensor>& bias,
                                               at::IntArrayRef padding) {
  return c10::make_intrusive<PackedConv>(PlainWeight{weight, scales, zeroPoints, bias},
                                         PackedConv::Winograd{padding});
}

UnpackedWeight unpackWinograd(const c10::intrusive_ptr<PackedConv>& weight) {
  TORCH_CHECK_TYPE(weight->isWinograd(), "jitquant::conv2d_winograd_unpack: weight was packed by ",
                   weight->geometry().prepackName());
  return weight->unpack().asTuple();
}

// Empty for the kernels that have no multiply tile.
std::string tileOf(const c10::intrusive_ptr<PackedConv>& conv) {
  return std::visit(
      [](const auto& form) {
        if constexpr (requires { form.matrices; }) return form.matrices.tileName();
        return std::string();
      },
      conv->form());
}

}  // namespace

void registerPackedConv() {
  static const auto registration =
      torch::class_<PackedConv>("jitquant", "PackedConv")
          .def("tile", &tileOf)
          .def_pickle([](const c10::intrusive_ptr<PackedConv>& self) { return saveConv(self); },
                      [](const PackedState& state) { return loadConv(state); });
}

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedConv();
  definePacking<1, false>(m);
  definePacking<2, false>(m);
  definePacking<3, false>(m);
  definePacking<1, true>(m);
  definePacking<2, true>(m);
  definePacking<3, true>(m);
  m.def("conv2d_winograd_prepack(" JITQUANT_WEIGHT_SCHEMA "=None, int[2] padding=0) -> " JITQUANT_PACKED_CONV,
        &prepackWinograd);
  m.def("conv2d_winograd_unpack(" JITQUANT_PACKED_CONV " packed) -> (" JITQUANT_WEIGHT_SCHEMA ")",
        &unpackWinograd);
}

}  // namespace jitquant::ops
