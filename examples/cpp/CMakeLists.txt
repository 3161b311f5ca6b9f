# cmake -S examples/cpp -B build/example \
#   -DCMAKE_PREFIX_PATH="$(python -c 'import jitquant; print(jitquant.cmake_prefix_path)')"
cmake_minimum_required(VERSION 3.25)
project(jitquant_examples LANGUAGES CXX)

find_package(jitquant REQUIRED)

# One program, linked with the shared runtime and with the static one.
add_library(run_main OBJECT run.cpp)
target_link_libraries(run_main PRIVATE jitquant::torch)

add_executable(run)
target_link_libraries(run PRIVATE run_main jitquant::runtime)

add_executable(run_static)
target_link_libraries(run_static PRIVATE run_main jitquant::runtime_static)

if(TARGET jitquant::passes)
  add_executable(quantize quantize.cpp)
  target_link_libraries(quantize PRIVATE jitquant::passes)
endif()
