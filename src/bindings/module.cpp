#include "api/rounding.h"
#include "bindings/bindings.h"
#include "passes/ir/attribute_names.h"
#include "passes/ir/copy_without.h"
#include "passes/pipeline.h"

namespace py = pybind11;
using namespace jitquant;
using namespace jitquant::passes;
using namespace py::literals;

PYBIND11_MODULE(_C, module) {
  module.doc() = "jitquant's graph passes. See src/passes/pipeline.h.";

  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(std::move(error));
    } catch (const c10::ValueError& cause) {
      PyErr_SetString(PyExc_ValueError, cause.what_without_backtrace());
    } catch (const c10::Error& cause) {
      PyErr_SetString(PyExc_RuntimeError, cause.what_without_backtrace());
    }
  });

  bindings::bindPolicy(module);
  bindings::bindRecords(module);

  module.attr("MIN_SCALE") = api::kMinScale;
  module.attr("ROTATION_BLOCK") = api::kRotationBlock;
  module.attr("FP16_MAX") = api::kFp16Max;
  module.def("range_params", &api::rangeParams);
  module.def("symmetric_scales", &api::symmetricScales);
  module.def("favours_rotation", &api::favoursRotation);
  module.def("round_to_fp16", &api::roundToFp16);

  py::class_<Plan>(module, "Plan")
      .def_readonly("module", &Plan::module)
      .def_readonly("layers", &Plan::layers);
  module.attr("PACKED_PREFIX") = kPackedWeightPrefix;
  module.def("prepare", &prepare);
  module.def("prepare_qat", &prepareQat);
  module.def("is_trainable", &isTrainable);
  module.def(
      "analyze",
      [](const Module& prepared, const RangeReader& readRange, std::vector<std::string> preserved,
         bool mergesLayers) { return analyze(prepared, readRange, {std::move(preserved), mergesLayers}); },
      "prepared"_a, "read_range"_a, "preserved"_a = py::list(), "merges_layers"_a = true);
  module.def("lower", &lower, "plan"_a, "choices"_a, "debug"_a = false);
  module.def("with_parts", [](const Plan& plan, const std::vector<LayerChoice>& choices) {
    PlanWithParts result = withParts(plan, choices);
    return std::tuple(std::move(result.plan), std::move(result.choices), std::move(result.parts));
  });
  module.def("separate", &separate);
  module.def("probe", &probe);
  module.def("fuse_conv_bn", &fuseConvBn);
  module.def("module_paths", &modulePaths);
  module.def("copy_without", &copyWithout);
}
