// The attributes that passes add to a module. Saved models have them, so they never change.
#pragma once

namespace jitquant::passes {

// ---- in a prepared model
// A module that holds the observers or the fake quantizers.
inline constexpr const char* kObservers = "_jitquant_observers";
inline constexpr const char* kLayerObserverPrefix = "layer";            // within kObservers
inline constexpr const char* kActivationObserverPrefix = "activation";  // within kObservers
inline constexpr const char* kBatchNormFrozen = "batch_norm_frozen";    // within kObservers, if trainable
inline constexpr const char* kLayerSettings = "_jitquant_settings";
inline constexpr const char* kInitialState = "_jitquant_initial_state";
// A module that keeps the arguments of some calls, on which convert checks its result.
inline constexpr const char* kInputSample = "_jitquant_inputs";

// ---- in a probed model
inline constexpr const char* kProbes = "_jitquant_probes";
inline constexpr const char* kProbeHandles = "_jitquant_handles";

// ---- in a converted model
inline constexpr const char* kLayerNotes = "_jitquant_layers";
inline constexpr const char* kPackedWeightPrefix = "_packed_weight_";

}  // namespace jitquant::passes
