#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "api/rounding.h"
#include "passes/ir/copy_without.h"
#include "passes/pipeline.h"

namespace py = pybind11;
using namespace jitquant::passes;

PYBIND11_MODULE(_C, module) {
  module.doc() = "jitquant's graph passes. See src/passes/pipeline.h and policy.h.";

  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(std::move(error));
    } catch (const c10::ValueError& cause) {
      PyErr_SetString(PyExc_ValueError, cause.what_without_backtrace());
    } catch (const c10::Error& cause) {
      PyErr_SetString(PyExc_RuntimeError, cause.what_without_backtrace());
    }
  });

  py::class_<QParams>(module, "QParams")
      .def(py::init<double, int64_t>())
      .def_readonly("scale", &QParams::scale)
      .def_readonly("zero_point", &QParams::zeroPoint);

  py::enum_<Scheme>(module, "Scheme")
      .value("FLOAT", Scheme::Float)
      .value("STATIC", Scheme::Static)
      .value("DYNAMIC", Scheme::Dynamic)
      .value("FP16", Scheme::Fp16)
      .value("FP16_STATIC", Scheme::Fp16Static);

  py::class_<Layer>(module, "Layer")
      .def_readonly("observer", &Layer::observer)
      .def_readonly("weight", &Layer::weight)
      .def_readonly("bias", &Layer::bias)
      .def_readonly("channel_axis", &Layer::channelAxis)
      .def_readonly("input", &Layer::input)
      .def_readonly("source", &Layer::source)
      .def_readonly("producer", &Layer::producer);

  using OptionalTensor = std::optional<at::Tensor>;
  py::class_<LayerChoice>(module, "LayerChoice")
      .def(py::init<Scheme, std::string, OptionalTensor, OptionalTensor, OptionalTensor, OptionalTensor, bool,
                    OptionalTensor, OptionalTensor, std::string, std::optional<int64_t>,
                    std::optional<QParams>, bool>(),
           py::arg("scheme"), py::arg("reason") = "", py::arg("weight") = py::none(),
           py::arg("scales") = py::none(), py::arg("zero_points") = py::none(), py::arg("bias") = py::none(),
           py::arg("rotate") = false, py::arg("shift") = py::none(), py::arg("gain") = py::none(),
           py::arg("details") = "", py::arg("bits") = py::none(), py::arg("input") = py::none(),
           py::arg("winograd") = false)
      .def_readonly("scheme", &LayerChoice::scheme);

  module.attr("MIN_SCALE") = jitquant::api::kMinScale;
  module.attr("ROTATION_BLOCK") = jitquant::api::kRotationBlock;
  module.def("range_params", &jitquant::api::rangeParams);
  module.def("symmetric_scales", &jitquant::api::symmetricScales);
  module.def("favours_rotation", &jitquant::api::favoursRotation);

  py::class_<ObserverFactory>(module, "ObserverFactory")
      .def(py::init<decltype(ObserverFactory::layer), decltype(ObserverFactory::activationKey),
                    decltype(ObserverFactory::activation), decltype(ObserverFactory::isQuantized)>());

  module.def("prepare", &prepare);
  module.def("prepare_qat",
             [](const Module& model, const ObserverFactory& observers,
                decltype(QuantizerFactory::layer) layer, decltype(QuantizerFactory::activation) activation) {
               return prepareQat(model, observers, {std::move(layer), std::move(activation)});
             });
  module.def("convert", [](const Module& model, decltype(Chooser::activation) activation,
                           decltype(Chooser::layers) layers, decltype(Chooser::mergeKey) mergeKey, bool debug,
                           const std::vector<std::string>& preserved) {
    return convert(model, {std::move(activation), std::move(layers), std::move(mergeKey)}, debug, preserved);
  });
  module.def("fuse_conv_bn", &fuseConvBn);
  module.def("module_paths", &modulePaths);
  module.def("copy_without", &copyWithout);
}
