cmake_minimum_required(VERSION 3.22)
project(jitquant LANGUAGES CXX)

option(JITQUANT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(JITQUANT_BUILD_TESTS "Build the GoogleTest suites" OFF)
set(JITQUANT_PACKAGE_DIR "${PROJECT_SOURCE_DIR}/python/jitquant"
    CACHE PATH "Where the runtime library and the Python module are written")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Only an explicit fma() may fuse, so that every instruction set rounds alike.
add_compile_options(-Wall -Wextra -ffp-contract=off)
include_directories(src)
if(JITQUANT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1)
  add_link_options(-fsanitize=address,undefined)
else()
  set(kernel_optimization -O3)
endif()

include(cmake/kernels.cmake)
include(cmake/torch.cmake)

file(GLOB_RECURSE op_sources CONFIGURE_DEPENDS src/ops/*.cpp)
add_library(jitquant_runtime SHARED ${op_sources})
target_link_libraries(jitquant_runtime PUBLIC torch::cpu PRIVATE jitquant_kernels)
# at::parallel_for is inline OpenMP code. At run time it binds to the libgomp that torch loaded.
target_compile_options(jitquant_runtime PRIVATE -fopenmp)
target_link_options(jitquant_runtime PRIVATE -fopenmp)
target_precompile_headers(jitquant_runtime PRIVATE <ATen/core/Tensor.h> <torch/custom_class.h> <torch/library.h>)

file(GLOB_RECURSE pass_sources CONFIGURE_DEPENDS src/passes/*.cpp)
add_library(jitquant_passes STATIC ${pass_sources})
# Passes name the operators only as strings, so the linker must be told to keep the library.
target_link_libraries(jitquant_passes PUBLIC -Wl,--no-as-needed jitquant_runtime)
target_compile_options(jitquant_passes PUBLIC -O1)
target_precompile_headers(jitquant_passes PRIVATE <torch/csrc/jit/api/module.h> <torch/csrc/jit/ir/ir.h>)

file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${binding_sources})
target_link_libraries(_C PRIVATE jitquant_passes torch::python)
set_target_properties(_C PROPERTIES CXX_VISIBILITY_PRESET hidden BUILD_RPATH "$ORIGIN")

set_target_properties(jitquant_runtime _C PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${JITQUANT_PACKAGE_DIR}")

if(JITQUANT_BUILD_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
