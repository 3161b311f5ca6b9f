#include <pybind11/pybind11.h>

PYBIND11_MODULE(_C, module) { module.doc() = "jitquant's graph passes"; }
