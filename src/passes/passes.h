// Every pass, in the order that pipeline.cpp runs them. Each is in a file of its own, and takes a
// private copy of a module (see modules.h) or one of its graphs.
#pragma once

#include "passes/modules.h"
#include "passes/policy.h"

namespace jitquant::passes {

// Names of the attributes that passes add to a module.
inline constexpr const char* kObservers = "_jitquant_observers";
inline constexpr const char* kLayerObserverPrefix = "layer";  // within kObservers
inline constexpr const char* kInitialState = "_jitquant_initial_state";
inline constexpr const char* kLayerNotes = "_jitquant_layers";

// ---- prepare

// Raises unless `module` is a float model in eval mode, on the CPU. Changes nothing.
void checkFloatModel(const Module& module);

// Flattens each method, and annotates each op with its module path and origin.
void inlineCalls(const Module& module);

// Replaces reads of `training` with its value.
void foldTrainingFlags(const Module& module, const GraphPtr& graph);

// Folds constants and decided branches, and drops idle dropout and dead code.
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

// Moves a batch norm into the weight and bias of the convolution before it. They are computed in
// the graph, so the parameters stay live until freezing.
void foldBatchNorm(const Module& module, const GraphPtr& graph);

// Notes the values of the attributes that methods change, and puts them back.
void saveInitialState(Module& module);
void restoreInitialState(const Module& module);

// Observes each layer, and each use of a value by a pattern that may run in static int8.
void insertObservers(Module& module, const ObserverFactory& factory);

// ---- convert

// Replaces the calls of observers with annotations on the ops that they watched.
void removeObservers(const Module& module, const GraphPtr& graph);

// A module in which attributes are constants, but for those that change or that `preserved` names.
Module freezeAttributes(const Module& module, const std::vector<std::string>& preserved);

// Annotates layers with schemes and uses with parameters, and puts quantized weights behind
// dequantize ops. Notes each layer's path, op, scheme and reason in kLayerNotes.
void chooseSchemes(Module& module, const Module& observers, const Chooser& chooser);

// Lets tensors stay channels-last between int8 convolutions, and gives them the strides of the
// float model wherever those can be seen.
void restoreLayouts(const GraphPtr& graph);

// Rounds activations wherever the final model will.
void insertQuantDequant(const GraphPtr& graph);

// Routes each quantized weight through prepack and unpack.
void insertPrepack(const GraphPtr& graph);

// Replaces each pattern between dequantize and quantize with one jitquant op.
void fuse(const GraphPtr& graph);

// Lets a layer quantize its own input when no other op needs the result.
void fuseInputQuantization(const GraphPtr& graph);

// Runs the prepack ops, and keeps their results as attributes. Equal calls share one.
void foldPrepack(Module& module);

// Drops annotations and dead code.
void finalize(const GraphPtr& graph);

}  // namespace jitquant::passes
