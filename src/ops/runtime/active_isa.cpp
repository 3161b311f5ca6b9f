#include "ops/runtime/active_isa.h"

#include <c10/util/Exception.h>
#include <c10/util/env.h>

#include <string>

namespace jitquant::ops {
namespace {

kernels::Isa chooseIsa() {
  const std::string forced = c10::utils::get_env("JITQUANT_ISA").value_or("");
  std::string supported;
  for (const kernels::Isa isa : kernels::kAllIsas) {
    if (!kernels::cpuSupports(isa)) continue;
    if (forced == kernels::isaName(isa)) return isa;
    supported += std::string(supported.empty() ? "" : ", ") + kernels::isaName(isa);
  }
  TORCH_CHECK_VALUE(forced.empty(), "JITQUANT_ISA is '", forced,
                    "', which this CPU cannot run. Unset it, or choose one of: ", supported);
  return kernels::fastestIsa();
}

}  // namespace

kernels::Isa activeIsa() {
  static const kernels::Isa isa = chooseIsa();
  return isa;
}

}  // namespace jitquant::ops
