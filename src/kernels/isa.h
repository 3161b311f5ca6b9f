// The instruction sets that kernels are compiled for, and the choice among them.
//
// A kernel is declared as `template <Isa> void name(const Args&);`. Its source in kernels/simd is
// compiled once per set and defines the specialization for `kIsa`. Callers go through
// JITQUANT_DISPATCH, so there is no table of kernels to keep up to date.
#pragma once

#include <array>
#include <cstdint>

// Slowest first, and the first runs on every CPU. The names are those of the headers in kernels/vec and of
// JITQUANT_ISA's values.
#if defined(__x86_64__)
#define JITQUANT_FOR_EACH_ISA(F, ...) \
  F(portable, __VA_ARGS__)            \
  F(avx2, __VA_ARGS__) F(avx_vnni, __VA_ARGS__) F(avx512_vnni, __VA_ARGS__) F(amx, __VA_ARGS__)
#elif defined(__aarch64__)
#define JITQUANT_FOR_EACH_ISA(F, ...) F(neon, __VA_ARGS__) F(neon_dot, __VA_ARGS__) F(neon_i8mm, __VA_ARGS__)
#else
#define JITQUANT_FOR_EACH_ISA(F, ...) F(portable, __VA_ARGS__)
#endif

namespace jitquant::kernels {

#define JITQUANT_ENUMERATOR(name, scope) scope name,
enum class Isa : uint8_t { JITQUANT_FOR_EACH_ISA(JITQUANT_ENUMERATOR, ) };
inline constexpr std::array kAllIsas{JITQUANT_FOR_EACH_ISA(JITQUANT_ENUMERATOR, Isa::)};

const char* isaName(Isa isa);
bool cpuSupports(Isa isa);
Isa fastestIsa();  // of those that the CPU supports
// Whether the CPU adds vectors on other pipes than those that multiply them, as Zen does.
bool addsBesideMultiplies();

}  // namespace jitquant::kernels

#define JITQUANT_SPECIALIZATION(name, kernel) &kernel<::jitquant::kernels::Isa::name>,
// The function pointer of `kernel` for `isa`: JITQUANT_DISPATCH(isa, kernels::add)(args).
#define JITQUANT_DISPATCH(isa, kernel) \
  (std::array{JITQUANT_FOR_EACH_ISA(JITQUANT_SPECIALIZATION, kernel)}[static_cast<int>(isa)])
