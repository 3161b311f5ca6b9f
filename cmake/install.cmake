# Installs `libraries` as a CMake package, in which jitquant_NAME is jitquant::NAME.
include(CMakePackageConfigHelpers)

foreach(library IN LISTS libraries)
  string(REPLACE jitquant_ "" name ${library})
  add_library(jitquant::${name} ALIAS ${library})
  # The second folder is torch's, when both are installed by pip.
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name} INSTALL_RPATH "$ORIGIN;$ORIGIN/../../torch/lib")
endforeach()

set(package lib/cmake/jitquant)
configure_file(cmake/jitquantConfig.cmake.in jitquantConfig.cmake @ONLY)
write_basic_package_version_file(jitquantConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS ${libraries} EXPORT jitquantTargets LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
install(EXPORT jitquantTargets NAMESPACE jitquant:: DESTINATION ${package})
install(FILES cmake/torch.cmake "${PROJECT_BINARY_DIR}/jitquantConfig.cmake"
              "${PROJECT_BINARY_DIR}/jitquantConfigVersion.cmake" DESTINATION ${package})
