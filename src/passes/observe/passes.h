// Passes that make a model record what calibration needs, and that take that apart again.
#pragma once

#include "passes/observe/saved_layers.h"
#include "passes/policy/choice.h"
#include "passes/policy/observers.h"

namespace jitquant::passes {

// Annotates the ops that their settings leave alone.
void markFloatOps(const GraphPtr& graph, const SettingsMap& settings);

// Notes the values of the attributes that methods change, and puts them back.
void saveInitialState(Module& module);
void restoreInitialState(const Module& module);

// Observes each layer, and each use of a value by a pattern that may run in static int8.
ObservedLayers insertObservers(Module& module, const SettingsMap& settings, const ObserverFactory& factory);

// Replaces the calls of observers with annotations on the ops that they watched. A layer also gets back its
// path, which it has lost if the model was saved.
void removeObservers(const Module& module, const GraphPtr& graph, const ObservedLayers& layers);

// Makes each method that has layers hand its arguments to a copy of `emptySample`: `begin(method)`, then
// `add_tensor(x)` or `add_text(text)` for each part in order, and `commit()` if the method returns. A number
// is given as text, and so is, before its parts, the length of a list or dict, or whether an optional is
// there. A method that takes anything else is left out.
void sampleInputs(Module& module, const Module& emptySample);
void removeInputSample(const Module& module, const GraphPtr& graph);

// By the id of a layer, the factors that its choice gives to the channels of its result, and that the choice
// of the next layer takes back.
using ChannelGains = std::map<size_t, at::Tensor>;

// Keeps every op in float, and puts a copy beside each layer for lowering to quantize. Each run of a layer
// appends to kProbes its first id, the norm of its result and the error of the copy, and to kProbeHandles a
// tensor whose gradient is that of its result. So does int8 attention, under -1 - the id of its keys' layer.
void insertProbes(Module& module, const std::vector<Layer>& layers, const std::vector<LayerChoice>& choices,
                  const ChannelGains& outputGains);

}  // namespace jitquant::passes
