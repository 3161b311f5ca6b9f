# Sources in src/kernels/simd are compiled once per instruction set, and the others once.
include(CheckCXXSymbolExists)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/*.cpp)
file(GLOB simd_sources CONFIGURE_DEPENDS src/kernels/simd/*.cpp)
add_library(jitquant_kernels STATIC ${kernel_sources})
target_compile_options(jitquant_kernels PRIVATE ${kernel_optimization})

function(add_instruction_set name)
  add_library(jitquant_${name} OBJECT ${simd_sources})
  target_compile_definitions(jitquant_${name} PRIVATE JITQUANT_SET=${name})
  target_compile_options(jitquant_${name} PRIVATE ${kernel_optimization} -fno-math-errno ${ARGN})
  target_sources(jitquant_kernels PRIVATE $<TARGET_OBJECTS:jitquant_${name}>)
endfunction()

# Asks the compiler, as isa.h does. CMAKE_SYSTEM_PROCESSOR is empty or the host's in builds for Apple.
function(check_architecture macro result)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  check_cxx_symbol_exists(${macro} "" ${result})
endfunction()

check_architecture(__x86_64__ JITQUANT_X86_64)
check_architecture(__aarch64__ JITQUANT_AARCH64)
if(JITQUANT_AARCH64)
  # Without dot products, the 7x7 depthwise window is longer than what clang unrolls by default.
  add_instruction_set(neon "$<$<CXX_COMPILER_ID:Clang,AppleClang>:SHELL:-mllvm -pragma-unroll-threshold=100000>")
  add_instruction_set(neon_dot -march=armv8.2-a+dotprod)
  add_instruction_set(neon_i8mm -march=armv8.2-a+dotprod+i8mm)
else()
  # Few CPUs need this set, so it gives way to the size of the runtime.
  add_instruction_set(portable -Os)
endif()
if(JITQUANT_X86_64)
  set(avx2_flags -mavx2 -mfma -mf16c)
  add_instruction_set(avx2 ${avx2_flags})
  add_instruction_set(avx_vnni ${avx2_flags} -mavxvnni)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  add_instruction_set(avx512_vnni ${avx512_flags})
  add_instruction_set(amx ${avx512_flags} -mamx-tile -mamx-int8)
endif()
