# torch's own CMake package demands a CUDA toolkit when the wheel is a CUDA build. Only the CPU
# libraries are needed here, so they are imported directly.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(torch::cpu INTERFACE IMPORTED)
target_include_directories(torch::cpu INTERFACE "${torch_dir}/include" "${torch_dir}/include/torch/csrc/api/include")
target_link_libraries(torch::cpu INTERFACE "${torch_dir}/lib/libtorch_cpu.so" "${torch_dir}/lib/libc10.so")

add_library(torch::python INTERFACE IMPORTED)
target_link_libraries(torch::python INTERFACE torch::cpu "${torch_dir}/lib/libtorch_python.so")
