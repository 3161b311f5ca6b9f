// The way of a model: prepare, calibrate or train, analyze, choose and lower. The caller does the steps in
// between. Each function leaves its arguments as they were.
#pragma once

#include <map>
#include <set>

#include "passes/policy/choice.h"
#include "passes/policy/observers.h"

namespace jitquant::passes {

using InputSampleFactory = std::function<std::optional<Module>()>;

// A module that computes what `module` does, and observes it. If `inputSample`, which is asked after
// `observers`, gives a module, that keeps the arguments of its calls: see sampleInputs.
Module prepare(const Module& module, const SettingsMap& settings, const ObserverFactory& observers,
               const InputSampleFactory& inputSample = {});

// A trainable module that rounds what the converted one will. `observers` only decide where.
Module prepareQat(const Module& module, const SettingsMap& settings, const ObserverFactory& observers,
                  const QuantizerFactory& quantizers);

// Whether it came from prepareQat.
bool isTrainable(const Module& module);

// All about a prepared model that no choice changes. It can be lowered any number of times.
struct Plan {
  // Frozen and in float. Its ops are annotated with their ranges, and with the ids of their layers.
  Module module;
  std::vector<Layer> layers;
  bool isTrained = false;
};

struct AnalysisOptions {
  // The paths of the attributes that are to stay readable and writable.
  std::vector<std::string> preserved = {};
  // False keeps apart the layers that could be one, so that each has its own entry in the plan.
  bool mergesLayers = true;
};

Plan analyze(const Module& prepared, const RangeReader& readRange, const AnalysisOptions& options = {});

// The converted model, given a choice for each of the plan's layers. With `debug`, float ops between quantize
// and dequantize stand where the fused ops would.
Module lower(const Plan& plan, const std::vector<LayerChoice>& choices, bool debug = false);

// A plan and its choices, to which the parts of its merged layers have been added as layers.
struct PlanWithParts {
  Plan plan;
  std::vector<LayerChoice> choices;
  // By the id of a merged layer, the ids of its parts.
  std::map<size_t, std::vector<size_t>> parts;
};

PlanWithParts withParts(const Plan& plan, const std::vector<LayerChoice>& choices);

// Such a plan, in which the parts of these merged layers run apart and take their own choices.
Plan separate(const Plan& plan, const std::map<size_t, std::vector<size_t>>& parts);

// A model that computes in float, and notes the error that each layer would make alone: see insertProbes.
Module probe(const Plan& plan, const std::vector<LayerChoice>& choices,
             const std::map<size_t, at::Tensor>& outputGains = {});

// A frozen float module with batch norms folded into convolutions. Its ops remember their paths.
Module fuseConvBn(const Module& module);

// The paths that settings can refer to.
std::set<std::string> modulePaths(const Module& module);

}  // namespace jitquant::passes
