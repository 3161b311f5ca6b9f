# The Python module. The folder of the Python package is the prefix of the CMake package.
set(JITQUANT_PACKAGE_DIR "${PROJECT_SOURCE_DIR}/python/jitquant" CACHE PATH "Where the target _C installs")

file(GLOB binding_sources CONFIGURE_DEPENDS src/bindings/*.cpp)
Python_add_library(jitquant_bindings MODULE WITH_SOABI ${binding_sources})
add_library(jitquant::torch_python INTERFACE IMPORTED)
jitquant_link_torch_library(jitquant::torch_python torch_python)
target_link_libraries(jitquant_bindings PRIVATE jitquant_passes jitquant::torch_python)
target_compile_options(jitquant_bindings PRIVATE -O1)
set_target_properties(jitquant_bindings PROPERTIES UNITY_BUILD ${JITQUANT_UNITY_BUILD}
                      OUTPUT_NAME _C CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib")

# Python reads this before it loads a library.
file(CONFIGURE OUTPUT torch_series.txt CONTENT "${torch_series}")
install(TARGETS jitquant_bindings LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
install(FILES "${PROJECT_BINARY_DIR}/torch_series.txt" DESTINATION lib COMPONENT python EXCLUDE_FROM_ALL)

# It always copies, since a build for another torch may have been there in between.
set(install ${CMAKE_COMMAND} -E env CMAKE_INSTALL_ALWAYS=1
            ${CMAKE_COMMAND} --install . --prefix "${JITQUANT_PACKAGE_DIR}")
add_custom_target(_C ALL COMMAND ${install} > install.log COMMAND ${install} --component python >> install.log)
add_dependencies(_C jitquant_bindings jitquant_archive)
