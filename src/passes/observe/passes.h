// Passes that make a model record what calibration needs, and that take that apart again.
#pragma once

#include "passes/observe/saved_layers.h"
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

}  // namespace jitquant::passes
