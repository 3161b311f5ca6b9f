// The parts of the Python module _C. python/jitquant/_C.pyi declares the same names.
#pragma once

#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

namespace jitquant::bindings {

namespace py = pybind11;

// Settings, layers, choices and observers: src/passes/policy.
void bindPolicy(py::module_& module);

// What export needs to know of the op table.
void bindRecords(py::module_& module);

}  // namespace jitquant::bindings
