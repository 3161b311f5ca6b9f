# The passes, and the C++ API over them.
file(GLOB_RECURSE pass_sources CONFIGURE_DEPENDS src/passes/*.cpp)
file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
add_library(jitquant_passes ${pass_sources} ${api_sources})
target_link_libraries(jitquant_passes PUBLIC jitquant_runtime)
target_compile_options(jitquant_passes PRIVATE -O1)
target_precompile_headers(jitquant_passes PRIVATE <torch/csrc/jit/api/module.h> <torch/csrc/jit/ir/ir.h>)
set_target_properties(jitquant_passes PROPERTIES DEFINE_SYMBOL ""
                      UNITY_BUILD ${JITQUANT_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 16 UNITY_BUILD_RELOCATABLE ON)

# The passes do not know of the API.
set_source_files_properties(${api_sources} PROPERTIES INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")
target_include_directories(jitquant_passes INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
install(DIRECTORY include/jitquant DESTINATION include)

list(APPEND libraries jitquant_passes)
