find_package(GTest REQUIRED)

function(add_suite name library)
  file(GLOB sources CONFIGURE_DEPENDS tests/${name}/*.cpp)
  add_executable(test_${name} ${sources})
  target_include_directories(test_${name} PRIVATE tests)
  target_link_libraries(test_${name} PRIVATE ${library} GTest::gtest_main)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

add_suite(kernels jitquant_kernels)
add_suite(passes jitquant_passes)
target_compile_options(test_passes PRIVATE -O0)
target_precompile_headers(test_passes PRIVATE <gtest/gtest.h> <torch/csrc/jit/api/module.h>)
