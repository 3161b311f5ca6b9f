#include "bindings/bindings.h"
#include "passes/records/op_table.h"

namespace jitquant::bindings {
namespace {

using namespace passes;

// By the name of jitquant's operator.
std::map<std::string, const OpRecord*> followers() {
  std::map<std::string, const OpRecord*> byKernel;
  for (const OpRecord& record : allRecords()) {
    if (record.role == Role::Follower) byKernel.emplace(record.kernel.toUnqualString(), &record);
  }
  return byKernel;
}

// By the name that operators take.
std::map<std::string, const OpRecord*> activations() {
  std::map<std::string, const OpRecord*> byName;
  for (const OpRecord& record : allRecords()) {
    if (record.activation != kernels::Activation::none) byName.emplace(nameOf(record.activation), &record);
  }
  return byName;
}

}  // namespace

void bindRecords(py::module_& module) {
  py::class_<OpRecord>(module, "OpRecord")
      .def_property_readonly("op", [](const OpRecord& record) { return record.op.toUnqualString(); })
      .def_property_readonly("operands",
                             [](const OpRecord& record) {
                               return c10::fmap(record.operands, [](const OperandNames& names) {
                                 return std::tuple(names.tensor, names.scale, names.zeroPoint);
                               });
                             })
      .def_readonly("activates", &OpRecord::activates)
      .def_readonly("alpha", &OpRecord::alpha)
      .def_readonly("approximate", &OpRecord::approximate);
  module.attr("FOLLOWERS") = py::cast(followers(), py::return_value_policy::reference);
  module.attr("ACTIVATIONS") = py::cast(activations(), py::return_value_policy::reference);
}

}  // namespace jitquant::bindings
