#include "kernels/isa.h"

namespace jitquant::kernels {

const char* isaName(Isa isa) {
#define JITQUANT_NAME(name, unused) #name,
  return std::array{JITQUANT_FOR_EACH_ISA(JITQUANT_NAME, )}[static_cast<int>(isa)];
}

// The compiler's checks cover the operating system's support for the registers too.
bool cpuSupports(Isa isa) {
  switch (isa) {
    case Isa::portable:
      return true;
#if defined(__x86_64__)
    case Isa::avx2:
      return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    case Isa::avx_vnni:
      return cpuSupports(Isa::avx2) && __builtin_cpu_supports("avxvnni");
    case Isa::avx512_vnni:
      return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
#endif
  }
  return false;
}

}  // namespace jitquant::kernels
