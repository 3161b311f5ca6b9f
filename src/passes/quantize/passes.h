// Passes that carry out the choices and the selection. They leave float ops between quantize and dequantize,
// which compute what the final model will once `unpackWeights` has run.
#pragma once

#include "passes/policy/choice.h"
#include "passes/selection/selection.h"

namespace jitquant::passes {

// Annotates each op that has weights with its scheme, its format and the rounding of its input, and inserts
// the shift and the gains of a static input. Its float weights stay where they are.
void applyChoices(const GraphPtr& graph, const std::vector<LayerChoice>& choices);

// Packs the chosen weights into attributes, and annotates their ops with the names. Equal ones share one.
void packWeights(Module& module, const std::vector<LayerChoice>& choices);

// Reads the attributes that hold an op's packed weights, at the graph's insertion point.
std::vector<Value*> insertPackedWeights(Node* node);

// Gives the module its kLayerNotes, a list with a dict of text for each layer:
//
//   path, op, scheme, reason
//   folded       ops that were folded into its weight
//   float_bytes  the size of its float weights
//   details      `LayerChoice::details`
//   packed       the attributes that hold its packed weights, separated by spaces
using LayerNotes = c10::List<c10::Dict<std::string, std::string>>;
void noteLayers(Module& module, const std::vector<LayerChoice>& choices);

// Inserts the steps of `selection.layouts`. Those that restore a uint8 tensor join its patterns.
void restoreLayouts(const GraphPtr& graph, Selection& selection);

// Makes a linear layer of each dynamic or fp16 convolution, which then heads its pattern.
void lowerPointwiseConvs(const GraphPtr& graph, Selection& selection);

// Rounds activations wherever the final model will.
void insertQuantDequant(const GraphPtr& graph, const Selection& selection);

// ---- only for a debug model

// Replaces the float weights of quantized ops with those that their packed weights stand for.
void unpackWeights(const GraphPtr& graph);

// Layers in Winograd form become an op that does the same in float.
void simulateWinograd(const GraphPtr& graph);

}  // namespace jitquant::passes
