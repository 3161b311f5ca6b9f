// What a prepared model saves of each layer, since annotations do not survive in a file.
#pragma once

#include <map>

#include "passes/ir/modules.h"
#include "passes/policy/settings.h"

namespace jitquant::passes {

struct ObservedLayer {
  std::string path;
  Settings settings;
};

// By the name of the layer's observer.
using ObservedLayers = std::map<std::string, ObservedLayer>;

void saveLayers(Module& prepared, const ObservedLayers& layers);
ObservedLayers loadLayers(const Module& prepared);

// Of a model that jitquant 0.1 prepared, which has them in its observers.
ObservedLayers layersOfVersion1(const Module& prepared);

}  // namespace jitquant::passes
