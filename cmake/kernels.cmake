# Sources in src/kernels/simd are compiled once per instruction set, and the others once.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/*.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS src/kernels/simd/*.cpp)
add_library(jitquant_kernels STATIC ${kernel_sources})
target_compile_options(jitquant_kernels PRIVATE ${kernel_optimization})

function(add_instruction_set name)
  add_library(jitquant_${name} OBJECT ${simd_sources})
  target_compile_definitions(jitquant_${name} PRIVATE JITQUANT_SET=${name}
                             JITQUANT_VEC_HEADER="kernels/vec/${name}.h")
  target_compile_options(jitquant_${name} PRIVATE ${kernel_optimization} -fno-math-errno ${ARGN})
  target_sources(jitquant_kernels PRIVATE $<TARGET_OBJECTS:jitquant_${name}>)
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 ${avx2_flags})
  add_instruction_set(avx_vnni ${avx2_flags} -mavxvnni)
  add_instruction_set(avx512_vnni ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
endif()
