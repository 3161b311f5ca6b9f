# Finds a libtorch folder or pip's torch package, and defines jitquant::torch and `torch_series`.
# Both the build and the installed package include this, and give their guesses in `torch_hints`.
#
# torch's own CMake package demands a CUDA toolkit when the wheel is a CUDA build. Only the CPU
# libraries are needed here, so they are imported directly.
set(torch_version_header include/torch/headeronly/version.h)
find_path(JITQUANT_TORCH_DIR ${torch_version_header} HINTS ${torch_hints} NO_CMAKE_FIND_ROOT_PATH
          DOC "The folder that holds torch's include and lib")
if(NOT EXISTS "${JITQUANT_TORCH_DIR}/${torch_version_header}")
  message(FATAL_ERROR "jitquant needs torch 2.13 or later. Set JITQUANT_TORCH_DIR, which is now "
                      "'${JITQUANT_TORCH_DIR}', to a libtorch folder or to that of pip's torch package.")
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${JITQUANT_TORCH_DIR}/${torch_version_header}")
file(STRINGS "${JITQUANT_TORCH_DIR}/${torch_version_header}" torch_series REGEX "define TORCH_VERSION_M")
string(REGEX REPLACE ".*MAJOR ([0-9]+).*MINOR ([0-9]+).*" "\\1.\\2" torch_series "${torch_series}")

function(jitquant_link_torch_library target name)
  find_library(torch_library ${name} PATHS "${JITQUANT_TORCH_DIR}/lib"
               NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES "${torch_library}")
endfunction()

if(NOT TARGET jitquant::torch)
  add_library(jitquant::torch INTERFACE IMPORTED)
  target_include_directories(jitquant::torch INTERFACE "${JITQUANT_TORCH_DIR}/include"
                             "${JITQUANT_TORCH_DIR}/include/torch/csrc/api/include")
  target_compile_features(jitquant::torch INTERFACE cxx_std_20)
  jitquant_link_torch_library(jitquant::torch torch_cpu)
  jitquant_link_torch_library(jitquant::torch c10)
endif()
