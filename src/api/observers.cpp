#include "api/observers.h"

#include <cmath>
#include <limits>

#include "api/rounding.h"
#include "passes/ir/attribute_names.h"

namespace jitquant::api {
namespace {

using passes::Module;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// 6 is float32. Any other tensor cannot be quantized, so it has no finite range.
constexpr const char* kRangeObserver = R"(
def begin(self):
    self.pending_low, self.pending_high = self.low, self.high

def forward(self, x):
    if x.numel() > 0:
        low, high = -float("inf"), float("inf")
        if x.dtype == 6:
            least, greatest = float(x.detach().amin()), float(x.detach().amax())
            if greatest - least < high:
                low, high = least, greatest
            else:
                assert self.refusal == "", self.refusal
        self.pending_low, self.pending_high = min(self.pending_low, low), max(self.pending_high, high)
    return x

def commit(self):
    self.low, self.high = self.pending_low, self.pending_high
)";

Module rangeObserver() {
  Module observer("jitquant.MinMaxObserver");
  for (const std::string prefix : {"", "pending_"}) {
    observer.register_attribute(prefix + "low", c10::FloatType::get(), kInfinity);
    observer.register_attribute(prefix + "high", c10::FloatType::get(), -kInfinity);
  }
  // A layer that needs calibration has one, which makes NaN or inf an error.
  observer.register_attribute("refusal", c10::StringType::get(), "");
  observer.define(kRangeObserver);
  return observer;
}

double lowOf(const Module& observer) { return observer.attr("low").toDouble(); }
double highOf(const Module& observer) { return observer.attr("high").toDouble(); }

}  // namespace

passes::ObserverFactory minMaxObservers() {
  const Module prototype = rangeObserver();
  passes::ObserverFactory factory;
  factory.activation = [=](const std::string&, const passes::Settings&) { return prototype.copy(); };
  factory.layer = [=](const passes::LayerInfo& layer, const passes::Window&) {
    Module observer = prototype.copy();
    if (layer.mayBeStatic()) {
      observer.setattr("refusal",
                       c10::str("the input of ", layer.op, " layer '", layer.path,
                                "' holds NaN or inf, so this batch was not used for calibration."));
    }
    return observer;
  };
  return factory;
}

void requireCalibration(const Module& prepared) {
  // The passes have the message for a module that is not prepared.
  if (!prepared.hasattr(passes::kObservers)) return;
  bool isNeeded = false, hasRun = false;
  const Module holder = prepared.attr(passes::kObservers).toModule();
  for (const c10::IValue& slot : holder._ivalue()->slots()) {
    if (!slot.isModule()) continue;
    const Module observer = slot.toModule();
    TORCH_CHECK_VALUE(observer.hasattr("refusal"), "the model was prepared in Python. Convert it there.");
    isNeeded = isNeeded || !observer.attr("refusal").toStringRef().empty();
    hasRun = hasRun || lowOf(observer) <= highOf(observer);
  }
  TORCH_CHECK_VALUE(hasRun || !isNeeded,
                    "the model is not calibrated. Run typical inputs through the prepared model before "
                    "converting it, or use QConfig::DynamicInt8, which needs none.");
}

passes::RangeOrReason rangeOf(const Module& observer) {
  const double low = lowOf(observer), high = highOf(observer);
  // Constant data, such as zeros, says nothing of the range.
  if (std::isfinite(high - low) && low < high) return passes::Range{rangeParams(low, high)};
  return "calibration gave no range for its input";
}

}  // namespace jitquant::api
