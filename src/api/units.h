// What a weight alone tells of the units of its input, and what to do about it. Python uses this too.
//
// Features in different units count about equally once they are weighted, so their sizes are inverse to the
// norms of the columns that read them. An offset, such as that of a year, shows in the bias that cancels it.
#pragma once

#include "passes/policy/choice.h"

namespace jitquant::api {

// The norm of the weights that read each feature of a matrix, or each input channel of a convolution.
at::Tensor columnNorms(const passes::Layer& layer);

// A factor for each feature or channel that brings all to one unit, if they seem to need that.
std::optional<at::Tensor> unitGains(const passes::Layer& layer);

// The same for a convolution that rounds by sample, where they cost a pass over its input. Columns of tiny
// weights, which a trained network has many of, are no reason for them unless they are a good part of all.
std::optional<at::Tensor> sampleGains(const passes::Layer& layer);

// The weight of a convolution whose input channels have been multiplied by `gains`.
at::Tensor withoutGains(const passes::Layer& layer, const at::Tensor& gains);

// fp16 if the layer has that form and suits it, and otherwise float.
passes::LayerChoice preciseChoice(const passes::Layer& layer, const std::string& reason);

// For each layer of a plan, why int8 is unsafe if no sample of its input is at hand. Empty where it is safe,
// which for a linear layer means with its unitGains.
std::vector<std::string> risksWithoutSample(const std::vector<passes::Layer>& layers);

}  // namespace jitquant::api
