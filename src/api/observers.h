// The observers of the C++ API. They keep the least and the greatest value that they see.
#pragma once

#include "jitquant/quantize.h"
#include "passes/policy/policy.h"

namespace jitquant::api {

passes::ObserverFactory observersFor(const QConfigDict& qconfigs);

// Raises unless `prepared` has these observers, and they have seen the inputs that they need.
void requireCalibration(const passes::Module& prepared);

// Empty unless an activation's observer saw finite float32 tensors, and nothing else.
std::optional<passes::QParams> activationParams(const passes::Module& observer);

// What a layer's observer was made for.
QConfig qconfigOf(const passes::Module& observer);
std::string opOf(const passes::Module& observer);

}  // namespace jitquant::api
