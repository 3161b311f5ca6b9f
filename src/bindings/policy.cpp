#include <c10/util/hash.h>

#include "api/units.h"
#include "bindings/bindings.h"
#include "passes/policy/choice.h"
#include "passes/policy/observers.h"

namespace jitquant::bindings {
namespace {

using namespace passes;
using namespace py::literals;
using OptionalTensor = std::optional<at::Tensor>;

size_t hashOf(const Settings& settings) {
  size_t hash = 0;
  for (const auto& [name, value] : settings.fields()) hash = c10::hash_combine(hash, value);
  return hash;
}

void bindSettings(py::module_& module) {
  py::enum_<Activations>(module, "Activations")
      .value("AUTO", Activations::Auto)
      .value("STATIC", Activations::Static)
      .value("DYNAMIC", Activations::Dynamic);

  py::enum_<TuneFor>(module, "TuneFor")
      .value("HOST", TuneFor::Host)
      .value("NONE", TuneFor::None)
      .value("AVX2", TuneFor::Avx2)
      .value("AVX512_VNNI", TuneFor::Avx512Vnni);

  py::class_<Settings>(module, "Settings")
      .def(py::init<bool, Activations, int64_t, int64_t, bool, bool, bool, bool, bool, int64_t, int64_t,
                    TuneFor>(),
           py::kw_only(), "is_fp16"_a, "activations"_a, "weight_bits"_a, "embedding_bits"_a,
           "embeddings_only"_a, "allows_winograd"_a, "quantizes_backward"_a, "every_layer"_a, "as_written"_a,
           "activation_observer"_a, "weight_observer"_a, "tune_for"_a)
      .def_readonly("is_fp16", &Settings::isFp16)
      .def_readonly("activations", &Settings::activations)
      .def_readonly("weight_bits", &Settings::weightBits)
      .def_readonly("embedding_bits", &Settings::embeddingBits)
      .def_readonly("embeddings_only", &Settings::embeddingsOnly)
      .def_readonly("allows_winograd", &Settings::allowsWinograd)
      .def_readonly("quantizes_backward", &Settings::quantizesBackward)
      .def_readonly("every_layer", &Settings::everyLayer)
      .def_readonly("as_written", &Settings::asWritten)
      .def_readonly("activation_observer", &Settings::activationObserver)
      .def_readonly("weight_observer", &Settings::weightObserver)
      .def_readonly("tune_for", &Settings::tuneFor)
      .def_property_readonly("needs_calibration", &Settings::needsCalibration)
      .def_property_readonly("leaves_choice", &Settings::leavesChoice)
      .def_property_readonly("fits_scales", &Settings::fitsScales)
      .def(
          "__eq__", [](const Settings& a, const Settings& b) { return a == b; }, py::is_operator())
      .def("__hash__", &hashOf);

  py::class_<SettingsMap>(module, "SettingsMap").def(py::init<SettingsMap::ByPath>());
}

void bindLayers(py::module_& module) {
  py::class_<QParams>(module, "QParams")
      .def(py::init<double, int64_t>())
      .def_readonly("scale", &QParams::scale)
      .def_readonly("zero_point", &QParams::zeroPoint);

  py::enum_<LayerKind>(module, "LayerKind")
      .value("LINEAR", LayerKind::Linear)
      .value("CONVOLUTION", LayerKind::Convolution)
      .value("RECURRENT", LayerKind::Recurrent)
      .value("TABLE", LayerKind::Table);

  py::enum_<InputSource>(module, "InputSource")
      .value("OTHER", InputSource::Other)
      .value("ACTIVATION", InputSource::Activation)
      .value("CAT", InputSource::Cat)
      .value("GATE", InputSource::Gate)
      .value("POOL", InputSource::Pool);

  py::enum_<Exposure>(module, "Exposure")
      .value("SHIELDED", Exposure::Shielded)
      .value("INDIRECT", Exposure::Indirect)
      .value("DIRECT", Exposure::Direct);

  py::class_<LayerInfo>(module, "LayerInfo")
      .def_readonly("path", &LayerInfo::path)
      .def_readonly("op", &LayerInfo::op)
      .def_readonly("kind", &LayerInfo::kind)
      .def_readonly("settings", &LayerInfo::settings)
      .def_property_readonly("may_be_static", &LayerInfo::mayBeStatic);

  py::class_<Layer, LayerInfo>(module, "Layer")
      .def_readonly("id", &Layer::id)
      .def_readonly("twin", &Layer::twin)
      .def_readonly("first_of_op", &Layer::firstOfOp)
      .def_readonly("observer", &Layer::observer)
      .def_readonly("weight", &Layer::weight)
      .def_readonly("bias", &Layer::bias)
      .def_readonly("channel_axis", &Layer::channelAxis)
      .def_readonly("is_pointwise", &Layer::isPointwise)
      .def_readonly("groups", &Layer::groups)
      .def_readonly("input", &Layer::input)
      .def_readonly("why_float", &Layer::whyFloat)
      .def_readonly("producer", &Layer::producer)
      .def_readonly("source", &Layer::source)
      .def_readonly("exposure", &Layer::exposure);
}

void bindChoices(py::module_& module) {
  py::class_<Int8Weight>(module, "Int8Weight")
      .def(py::init<at::Tensor, at::Tensor, at::Tensor, OptionalTensor>(), "values"_a, "scales"_a,
           "zero_points"_a, "bias"_a);
  py::class_<RowRounding>(module, "RowRounding")
      .def(py::init<bool, OptionalTensor, OptionalTensor, int64_t>(), "rotate"_a = false,
           "shift"_a = py::none(), "gain"_a = py::none(), "bits"_a = 8);

  py::class_<Refit>(module, "Refit")
      .def(py::init<OptionalTensor, OptionalTensor, OptionalTensor, double, double, OptionalTensor,
                    OptionalTensor>(),
           "correction"_a = py::none(), "output_gains"_a = py::none(), "input_means"_a = py::none(),
           "input_magnitude"_a = 0, "input_contrast"_a = 0, "remainder"_a = py::none(),
           "remainder_scales"_a = py::none());

  py::class_<KeepFloat>(module, "KeepFloat").def(py::init<>());
  py::class_<Fp16>(module, "Fp16")
      .def(py::init<at::Tensor, OptionalTensor, bool>(), "weight"_a, "bias"_a,
           "rounds_activations"_a = false);
  py::class_<StaticInt8>(module, "StaticInt8")
      .def(py::init<Int8Weight, QParams, std::optional<double>, OptionalTensor, std::optional<Refit>>(),
           "weight"_a, "input"_a, "input_shift"_a = py::none(), "input_gains"_a = py::none(),
           "refit"_a = py::none())
      .def_readonly("weight", &StaticInt8::weight);
  py::class_<WinogradInt8>(module, "WinogradInt8")
      .def(py::init<Int8Weight, QParams, std::optional<Refit>>(), "weight"_a, "input"_a,
           "refit"_a = py::none());
  py::class_<SampleInt8>(module, "SampleInt8")
      .def(py::init<Int8Weight, OptionalTensor>(), "weight"_a, "input_gains"_a = py::none());
  py::class_<Baseline>(module, "Baseline")
      .def(py::init<at::Tensor, at::Tensor, at::Tensor>(), "probe"_a, "mean"_a, "product"_a);
  py::class_<DynamicInt8>(module, "DynamicInt8")
      .def(py::init<Int8Weight, RowRounding, std::optional<Baseline>>(), "weight"_a, "rows"_a = RowRounding(),
           "baseline"_a = py::none());
  py::class_<TableRows>(module, "TableRows").def(py::init<int64_t>(), "bits"_a);

  py::class_<LayerChoice>(module, "LayerChoice")
      .def(py::init<WeightFormat, std::string, std::string>(), "format"_a, "reason"_a = "", "details"_a = "")
      .def_readonly("format", &LayerChoice::format)
      .def_readonly("reason", &LayerChoice::reason)
      .def_readonly("details", &LayerChoice::details);
}

void bindUnits(py::module_& module) {
  module.def("column_norms", &api::columnNorms);
  module.def("unit_gains", &api::unitGains);
  module.def("sample_gains", &api::sampleGains);
  module.def("without_gains", &api::withoutGains);
  module.def("precise_choice", &api::preciseChoice);
  module.def("risks_without_sample", &api::risksWithoutSample);
}

void bindObservers(py::module_& module) {
  py::class_<Range>(module, "Range")
      .def(py::init<QParams, int64_t>(), "params"_a, "highest_level"_a = UINT8_MAX);
  py::class_<ObserverFactory>(module, "ObserverFactory")
      .def(py::init<decltype(ObserverFactory::layer), decltype(ObserverFactory::activation)>());
  py::class_<QuantizerFactory>(module, "QuantizerFactory")
      .def(py::init<decltype(QuantizerFactory::layer), decltype(QuantizerFactory::activation)>());
}

}  // namespace

void bindPolicy(py::module_& module) {
  bindSettings(module);
  bindLayers(module);
  bindChoices(module);
  bindUnits(module);
  bindObservers(module);
}

}  // namespace jitquant::bindings
