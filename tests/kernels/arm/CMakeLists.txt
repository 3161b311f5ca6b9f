# The kernel tests alone, which need no torch, cross-compiled and run on an emulated CPU for each set.
cmake_minimum_required(VERSION 3.25)
project(jitquant_arm_tests LANGUAGES CXX)

set(GOOGLETEST_DIR /usr/src/googletest/googletest CACHE PATH "GoogleTest's sources")
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)

set(JITQUANT_BUILD_RUNTIME OFF)
add_subdirectory(${root} jitquant)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_FLAGS_RELEASE "")
add_compile_options(-Wall -Wextra -ffp-contract=off)
include_directories(${root}/src ${root}/tests)

add_library(gtest STATIC ${GOOGLETEST_DIR}/src/gtest-all.cc ${GOOGLETEST_DIR}/src/gtest_main.cc)
target_include_directories(gtest SYSTEM PUBLIC ${GOOGLETEST_DIR}/include PRIVATE ${GOOGLETEST_DIR})

file(GLOB sources CONFIGURE_DEPENDS ../*.cpp)
add_executable(test_kernels ${sources} selection_test.cpp)
target_compile_options(test_kernels PRIVATE -O1)
target_precompile_headers(test_kernels PRIVATE <gtest/gtest.h> <random>)
target_link_libraries(test_kernels PRIVATE jitquant_kernels gtest)

# For benchmarks/arm/trace.py. It is static so that a trace's addresses are those of the file.
add_executable(layers ${root}/benchmarks/arm/layers.cpp)
target_link_libraries(layers PRIVATE jitquant_kernels -static)

# Each set runs on a CPU that has nothing newer, where an instruction from beyond the set is a crash.
enable_testing()
function(test_on cpu set)
  add_test(NAME ${set} COMMAND test_kernels --gtest_brief=1 --gtest_filter=Selection.*:*/${set})
  set_tests_properties(${set} PROPERTIES ENVIRONMENT "QEMU_CPU=${cpu};JITQUANT_EXPECTED_ISA=${set}")
endfunction()
test_on(cortex-a72 neon)
test_on(neoverse-n1 neon_dot)
test_on(max,sve=off neon_i8mm)

# linear_rows.cpp includes a set's vector header and its int8 tile, and linear_fp16.cpp the float tile.
add_custom_target(tidy)
function(tidy set)
  add_custom_target(tidy_${set} WORKING_DIRECTORY ${root} VERBATIM
                    COMMAND clang-tidy --quiet ${ARGN} -- --target=aarch64-linux-gnu -march=armv8.2-a+dotprod+i8mm
                            -std=c++20 -Isrc -DJITQUANT_SET=${set})
  add_dependencies(tidy tidy_${set})
endfunction()
tidy(neon src/kernels/simd/linear_rows.cpp src/kernels/simd/linear_fp16.cpp src/kernels/isa.cpp)
tidy(neon_dot src/kernels/simd/linear_rows.cpp)
tidy(neon_i8mm src/kernels/simd/linear_rows.cpp)
