# The operators, compiled once for the static and the shared runtime. Nothing calls them by a symbol: they
# register themselves when they are loaded, so each form must keep the linker from dropping them.
file(GLOB_RECURSE op_sources CONFIGURE_DEPENDS src/ops/*.cpp)
add_library(jitquant_ops OBJECT ${op_sources})
target_link_libraries(jitquant_ops PRIVATE jitquant::torch)
target_precompile_headers(jitquant_ops PRIVATE <ATen/core/Tensor.h> <torch/custom_class.h> <torch/library.h>)
set_target_properties(jitquant_ops PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                      UNITY_BUILD ${JITQUANT_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 11 UNITY_BUILD_RELOCATABLE ON)

# Where torch uses OpenMP, at::parallel_for is inline OpenMP code. It binds to the library that torch loads.
file(STRINGS "${JITQUANT_TORCH_DIR}/include/ATen/Config.h" torch_uses_openmp REGEX "AT_PARALLEL_OPENMP 1")
if(torch_uses_openmp)
  set(openmp -fopenmp)
endif()
target_compile_options(jitquant_ops PRIVATE -fopenmp-simd ${openmp})
if(JITQUANT_SANITIZE)
  # The checks that the kernels go without cost little here.
  target_compile_options(jitquant_ops PRIVATE -fsanitize=null,pointer-overflow -fsanitize-address-use-after-scope)
endif()
# In a batch, g++ takes each source for a header, where types of unnamed namespaces would be a mistake.
target_compile_options(jitquant_ops PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

add_library(jitquant_archive STATIC $<TARGET_OBJECTS:jitquant_ops>)
set_target_properties(jitquant_archive PROPERTIES OUTPUT_NAME jitquant_runtime)
add_library(jitquant_runtime_static INTERFACE)
target_link_libraries(jitquant_runtime_static INTERFACE
                      "$<LINK_LIBRARY:WHOLE_ARCHIVE,$<TARGET_NAME:jitquant_archive>>" jitquant_kernels jitquant::torch)
target_link_options(jitquant_runtime_static INTERFACE ${openmp})

if(BUILD_SHARED_LIBS)
  add_library(jitquant_runtime SHARED $<TARGET_OBJECTS:jitquant_ops>)
  target_link_libraries(jitquant_runtime PUBLIC jitquant::torch PRIVATE jitquant_kernels)
  target_link_options(jitquant_runtime PRIVATE ${openmp} LINKER:--exclude-libs,ALL,--gc-sections
                      INTERFACE LINKER:--no-as-needed)
  # Many kernels come out the same for two instruction sets. GNU ld cannot merge them, but gold can.
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fuse-ld=gold JITQUANT_HAS_GOLD)
  if(JITQUANT_HAS_GOLD)
    target_link_options(jitquant_runtime PRIVATE -fuse-ld=gold LINKER:--icf=all)
  endif()
else()
  add_library(jitquant_runtime INTERFACE)
  target_link_libraries(jitquant_runtime INTERFACE jitquant_runtime_static)
endif()

set(libraries jitquant_kernels jitquant_archive jitquant_runtime_static jitquant_runtime)
