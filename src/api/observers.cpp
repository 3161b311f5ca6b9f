#include "api/observers.h"

#include <cmath>
#include <limits>

#include "api/rounding.h"
#include "passes/passes.h"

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
  // Those of a layer. NaN or inf is an error if there is a refusal.
  observer.register_attribute("refusal", c10::StringType::get(), "");
  observer.register_attribute("op", c10::StringType::get(), "");
  observer.register_attribute("qconfig", c10::IntType::get(), static_cast<int64_t>(QConfig::Float));
  observer.register_attribute("may_be_static", c10::BoolType::get(), false);
  observer.define(kRangeObserver);
  return observer;
}

QConfig qconfigAt(const QConfigDict& qconfigs, std::string path) {
  while (!path.empty() && !qconfigs.contains(path)) {
    const size_t dot = path.rfind('.');
    path.resize(dot == std::string::npos ? 0 : dot);
  }
  return qconfigs.contains(path) ? qconfigs.at(path) : QConfig::Float;
}

double lowOf(const Module& observer) { return observer.attr("low").toDouble(); }
double highOf(const Module& observer) { return observer.attr("high").toDouble(); }

}  // namespace

passes::ObserverFactory observersFor(const QConfigDict& qconfigs) {
  const Module prototype = rangeObserver();
  passes::ObserverFactory factory;
  factory.isQuantized = [=](const std::string& path) { return qconfigAt(qconfigs, path) != QConfig::Float; };
  factory.activationKey = [=](const std::string& path) {
    return qconfigAt(qconfigs, path) == QConfig::Int8 ? std::optional<int64_t>(0) : std::nullopt;
  };
  factory.activation = [=](const std::string&) { return prototype.copy(); };
  factory.layer = [=](const std::string& path, const std::string& op,
                      const passes::Window&) -> std::optional<Module> {
    const QConfig qconfig = qconfigAt(qconfigs, path);
    if (qconfig == QConfig::Float) return std::nullopt;
    Module observer = prototype.copy();
    observer.setattr("op", op);
    observer.setattr("qconfig", static_cast<int64_t>(qconfig));
    if (qconfig == QConfig::Int8 && op.starts_with("conv")) {
      observer.setattr("may_be_static", true);
      observer.setattr("refusal",
                       c10::str("the input of ", op, " layer '", path,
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
    isNeeded = isNeeded || observer.attr("may_be_static").toBool();
    hasRun = hasRun || lowOf(observer) <= highOf(observer);
  }
  TORCH_CHECK_VALUE(hasRun || !isNeeded,
                    "the model is not calibrated. Run typical inputs through the prepared model before "
                    "converting it, or use QConfig::DynamicInt8, which needs none.");
}

std::optional<passes::QParams> activationParams(const Module& observer) {
  const double low = lowOf(observer), high = highOf(observer);
  // Constant data, such as zeros, says nothing of the range.
  return std::isfinite(high - low) && low < high ? std::optional(rangeParams(low, high)) : std::nullopt;
}

QConfig qconfigOf(const Module& observer) { return static_cast<QConfig>(observer.attr("qconfig").toInt()); }

std::string opOf(const Module& observer) { return observer.attr("op").toStringRef(); }

}  // namespace jitquant::api
