// Passes that give each computation one form, however the model was written or captured. Each takes a private
// copy of a module (see ir/modules.h), or one of its graphs.
#pragma once

#include "passes/ir/modules.h"
#include "passes/policy/settings.h"

namespace jitquant::passes {

// Raises unless `module` is a float model in eval mode, on the CPU. Changes nothing.
void checkFloatModel(const Module& module);
// The same in any mode, and there must be parameters.
void checkTrainableModel(const Module& module);

// Flattens each method, and annotates each op with its module path and origin. With `forEvalMode`, it
// folds training flags as it goes and leaves out the branches that they rule out, which are most of the code.
void inlineCalls(const Module& module, bool forEvalMode = false);

// Replaces reads of `training` with its value.
void foldTrainingFlags(const Module& module, const GraphPtr& graph);
// The same for one node. Returns whether it was such a read, and so is gone.
bool foldTrainingFlag(const Module& module, Node* node);

// Shows alias analysis the ops that may return their operand without saying so. Part of simplify.
void declareAliases(const GraphPtr& graph);

// Folds constants and decided branches, once.
void foldConstants(const GraphPtr& graph);

// Does that until nothing changes, together with torch's peepholes, and drops idle dropout and dead code.
void simplify(const GraphPtr& graph);

// Makes every convolution an aten::conv{1,2,3}d or conv_transpose{1,2,3}d with numeric padding.
void canonicalizeConv(const Module& module, const GraphPtr& graph);

// Makes every product with a stored matrix an aten::linear.
void canonicalizeLinear(const Module& module, const GraphPtr& graph);

// Gives a layer the path of the child module whose weight it uses, as attention does with its
// output projection: users know the layer by that name.
void nameLayersByWeight(const Module& module, const GraphPtr& graph);

// Makes in-place ops functional where nobody can tell.
void functionalize(const Module& module, const GraphPtr& graph);

// Asks a layer's input for its rank instead of the layer's result. Scripted batch norm checks the
// rank, which would count as another user of the convolution.
void hoistRankQueries(const GraphPtr& graph);

// torch's peepholes take the result of any convolution for a batch, and decide the checks of its rank so.
// This marks the convolutions whose checks do demand a batch. Before a batch norm, it hoists the others'
// checks out of their reach. Part of simplify.
void protectRankChecks(const GraphPtr& graph);

// Moves a batch norm into the weight and bias of the convolution before it. They are computed in
// the graph, so the parameters stay live until freezing. After a convolution without a batch, a norm runs
// along another dimension than the channels. Unless that is ruled out, a branch then corrects the result.
void foldBatchNorm(const Module& module, const GraphPtr& graph);

// Makes an error of each such branch that calibration never took, since it keeps the convolution from
// writing uint8. It reads the annotated ranges.
void requireCalibratedBatches(const GraphPtr& graph);

// Decides `a is b` where both are provably one tensor. Part of simplify.
void foldIdentityTests(const GraphPtr& graph);

// Writes out the fused ops of nn.MultiheadAttention and nn.TransformerEncoderLayer, if one of their
// layers is to be quantized.
void expandFusedTransformers(const Module& module, const GraphPtr& graph, const SettingsMap& settings);

// A module in which attributes are constants, but for those that change or that `preserved` names.
Module freezeAttributes(const Module& module, const std::vector<std::string>& preserved);

}  // namespace jitquant::passes
