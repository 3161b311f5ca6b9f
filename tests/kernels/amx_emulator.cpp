// A handler for SIGILL decodes each AMX instruction from the machine code, and carries it out as Intel's
// manual defines it. It aborts where the CPU would fault.
#include "kernels/amx_emulator.h"

#if defined(__x86_64__) && defined(__linux__)

#include <ucontext.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace jitquant::kernels {
namespace {

struct Matrix {
  int rows = 0, rowBytes = 0;
  uint8_t bytes[16][64];
};

thread_local Matrix matrices[8];

void require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "illegal instruction: %s\n", fault);
  std::abort();
}

Matrix& configured(int index) {
  require(index < 8 && matrices[index].rows > 0, "a matrix register has no shape");
  return matrices[index];
}

void configure(const uint8_t* shapes) {
  require(shapes[0] == 1 && std::count(shapes + 1, shapes + 16, 0) == 15, "bad palette or reserved bytes");
  for (int i = 0; i < 16; ++i) {
    const int rowBytes = shapes[16 + 2 * i] | shapes[17 + 2 * i] << 8, rows = shapes[48 + i];
    require(i < 8 ? rows <= 16 && rowBytes <= 64 : rows == 0 && rowBytes == 0, "bad shape");
    if (i < 8) matrices[i] = {rows, rowBytes, {}};
  }
}

[[gnu::no_sanitize("address", "undefined")]] void multiply(Matrix& sums, const Matrix& a, const Matrix& b) {
  require(&sums != &a && &sums != &b && &a != &b, "a register is used twice");
  require(sums.rows == a.rows && a.rowBytes == 4 * b.rows && sums.rowBytes == b.rowBytes, "shapes differ");
  int8_t columns[16][64] = {};
  for (int k = 0; k < a.rowBytes; ++k) {
    for (int n = 0; n < 16; ++n) columns[n][k] = static_cast<int8_t>(b.bytes[k / 4][4 * n + k % 4]);
  }
  for (int m = 0; m < sums.rows; ++m) {
    for (int n = 0; n < sums.rowBytes / 4; ++n) {
      uint32_t sum;
      __builtin_memcpy(&sum, &sums.bytes[m][4 * n], 4);
      for (int k = 0; k < 64; ++k) sum += a.bytes[m][k] * columns[n][k];
      __builtin_memcpy(&sums.bytes[m][4 * n], &sum, 4);
    }
  }
}

// An instruction with a three-byte VEX prefix.
struct Instruction {
  enum Prefix { none, x66, xF3, xF2 };

  explicit Instruction(const greg_t* state) {
    constexpr int kSlots[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                              REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* code = reinterpret_cast<const uint8_t*>(state[REG_RIP]);
    require(code[0] == 0xc4 && (code[1] & 0x1f) == 2 && (code[2] & 0x84) == 0, "not AMX");
    prefix = Prefix(code[2] & 3), opcode = code[3];
    mode = code[4] >> 6, reg = code[4] >> 3 & 7, rm = code[4] & 7, extra = ~code[2] >> 3 & 15;
    if (mode == 3) return;
    int base = rm;
    if (rm == 4) {
      const int sib = code[length++], index = (sib >> 3 & 7) | (code[1] & 0x40 ? 0 : 8);
      base = sib & 7;
      if (index != 4) stride = state[kSlots[index]] << (sib >> 6);
    }
    require(mode < 2 && (mode == 1 || base != 5), "an address form that the kernels do not use");
    address = reinterpret_cast<uint8_t*>(state[kSlots[base | (code[1] & 0x20 ? 0 : 8)]]);
    if (mode == 1) address += static_cast<int8_t>(code[length++]);
  }

  bool is(Prefix wantedPrefix, int wantedOpcode) const {
    return prefix == wantedPrefix && opcode == wantedOpcode;
  }

  Prefix prefix;
  int opcode, mode, reg, rm, extra, length = 5;
  uint8_t* address = nullptr;
  int64_t stride = 0;
};

void carryOut(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* state = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Instruction op(state);
  if (op.is(op.none, 0x49) && op.mode == 3) {  // tilerelease
    std::ranges::fill(matrices, Matrix{});
  } else if (op.is(op.none, 0x49)) {  // ldtilecfg
    configure(op.address);
  } else if (op.is(op.xF2, 0x49)) {  // tilezero
    std::memset(configured(op.reg).bytes, 0, sizeof(Matrix::bytes));
  } else if (op.is(op.xF2, 0x4b)) {  // tileloadd
    Matrix& matrix = configured(op.reg);
    for (int r = 0; r < matrix.rows; ++r)
      std::memcpy(matrix.bytes[r], op.address + r * op.stride, matrix.rowBytes);
  } else if (op.is(op.xF3, 0x4b)) {  // tilestored
    const Matrix& matrix = configured(op.reg);
    for (int r = 0; r < matrix.rows; ++r)
      std::memcpy(op.address + r * op.stride, matrix.bytes[r], matrix.rowBytes);
  } else {
    require(op.is(op.x66, 0x5e), "not an instruction that the kernels use");  // tdpbusd
    multiply(configured(op.reg), configured(op.rm), configured(op.extra));
  }
  state[REG_RIP] += op.length;
}

}  // namespace

bool emulate(Isa isa) {
  if (isa != Isa::amx || !cpuSupports(Isa::avx512_vnni)) return false;
  struct sigaction action{};
  action.sa_sigaction = carryOut;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGILL, &action, nullptr) == 0;
}

}  // namespace jitquant::kernels

#else

bool jitquant::kernels::emulate(Isa /*isa*/) { return false; }

#endif
