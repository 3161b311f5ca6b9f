#include "kernels/isa.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace jitquant::kernels {

#if defined(__aarch64__)
namespace {

struct ArmFeatures {
  bool dotProduct = false;
  bool i8mm = false;
};

ArmFeatures armFeatures() {
#if defined(__APPLE__)
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  return {has("hw.optional.arm.FEAT_DotProd"), has("hw.optional.arm.FEAT_I8MM")};
#elif defined(__linux__)  // and Android
  // HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.
  constexpr uint64_t kDotProduct = 1 << 20, kI8mm = 1 << 13;
  return {(getauxval(AT_HWCAP) & kDotProduct) != 0, (getauxval(AT_HWCAP2) & kI8mm) != 0};
#else
  return {};
#endif
}

}  // namespace
#elif defined(__x86_64__)
namespace {

// Linux lets a process use the matrix registers only after it has asked.
bool enableAmx() {
#if defined(__linux__)
  constexpr unsigned kTileAndInt8 = 3U << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (d & kTileAndInt8) == kTileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace
#endif

const char* isaName(Isa isa) {
#define JITQUANT_NAME(name, unused) #name,
  return std::array{JITQUANT_FOR_EACH_ISA(JITQUANT_NAME, )}[static_cast<int>(isa)];
}

// On x86, the compiler's checks cover the operating system's support for the registers too.
bool cpuSupports(Isa isa) {
  switch (isa) {
    case kAllIsas.front():
      return true;
#if defined(__x86_64__)
    case Isa::avx2:
      return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    case Isa::avx_vnni:
      return cpuSupports(Isa::avx2) && __builtin_cpu_supports("avxvnni");
    case Isa::avx512_vnni:
      return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
             __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
    case Isa::amx:
      return cpuSupports(Isa::avx512_vnni) && enableAmx();
#elif defined(__aarch64__)
    case Isa::neon_dot:
      return armFeatures().dotProduct;
    case Isa::neon_i8mm:
      return cpuSupports(Isa::neon_dot) && armFeatures().i8mm;
#endif
  }
  return false;
}

bool addsBesideMultiplies() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

Isa fastestIsa() {
  Isa fastest = kAllIsas.front();
  for (const Isa isa : kAllIsas) {
    if (cpuSupports(isa)) fastest = isa;
  }
  return fastest;
}

}  // namespace jitquant::kernels
