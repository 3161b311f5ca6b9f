// What a converted module records of each layer, in its attribute kLayerNotes: a list of dicts of text.
//
//   path, op, scheme, reason
//   folded       ops that were folded into its weight
//   float_bytes  the size of its float weights
//   details      `LayerChoice::details`
//   packed       the attributes that hold its packed weights, separated by spaces
#pragma once

#include <map>

#include "passes/policy/policy.h"

namespace jitquant::passes {

using LayerNotes = c10::List<c10::Dict<std::string, std::string>>;

// The bytes of the constant tensors that `layer` reads.
size_t constantBytes(const Node* layer);

// `choices` are those that were applied to the layer. A merged layer gets a note for each of its parts.
void addLayerNotes(LayerNotes& notes, const Node* layer, const std::string& reason, size_t floatBytes,
                   c10::ArrayRef<LayerChoice> choices);

// Until weights are packed, notes name them by this.
std::string placeholderOf(const at::Tensor& weight);
void namePackedWeights(const LayerNotes& notes, const std::map<std::string, std::string>& byPlaceholder);

}  // namespace jitquant::passes
