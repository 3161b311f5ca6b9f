// Every pass, in the order that pipeline.cpp runs them. Each is in a file of its own, and takes a
// private copy of a module (see modules.h) or one of its graphs.
#pragma once

#include "passes/ir/modules.h"
#include "passes/policy/policy.h"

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

// Decides `a is b` where both are provably one tensor. Part of simplify.
void foldIdentityTests(const GraphPtr& graph);

// Writes out the fused ops of nn.MultiheadAttention and nn.TransformerEncoderLayer, if one of their
// layers is to be quantized.
void expandFusedTransformers(const Module& module, const GraphPtr& graph, const ObserverFactory& factory);

// Annotates the ops that their qconfig leaves alone.
void markFloatOps(const GraphPtr& graph, const ObserverFactory& factory);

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

// Does with integers the arithmetic on sizes that a trace does with tensors.
void lowerSizeArithmetic(const GraphPtr& graph);

// Makes constants of the pieces that a weight is split into by the width of the layer's input.
void foldWeightSplits(const GraphPtr& graph);

// Drops the slices, casts, sums and reshapes that change nothing.
void removeIdleOps(const GraphPtr& graph);

// Makes an aten::gelu of its formula, with tanh or erf.
void recognizeGelu(const GraphPtr& graph);

// Where nobody can see a tensor's strides, drops `contiguous` and lets `view` copy if it must.
void relaxLayouts(const GraphPtr& graph);

// Runs the row-wise ops before a select or slice on only the rows that it can read.
void skipUnreadRows(const GraphPtr& graph);

// Cuts a linear layer into several where others use some rows of its weight, so that each is stored once.
void splitOverlappingLayers(const Module& module);

// Makes one linear layer of those that read the same input, such as attention's query, key and value.
void mergeSiblingLayers(const Module& module, const Module& observers, const Chooser& chooser);

// Annotates layers with schemes and uses with parameters, and puts quantized weights behind
// dequantize ops. Notes each layer's path, op, scheme and reason in kLayerNotes.
void chooseSchemes(Module& module, const Module& observers, const Chooser& chooser);

// Makes a jitquant::attention of attention, fused or written out, that reads quantized layers.
void fuseAttention(const GraphPtr& graph);

// Lets tensors stay channels-last between int8 convolutions, and gives them the strides of the
// float model wherever those can be seen.
void restoreLayouts(const GraphPtr& graph);

// Makes a linear layer of each dynamic convolution.
void lowerPointwiseConvs(const GraphPtr& graph);

// Rounds activations wherever the final model will.
void insertQuantDequant(const GraphPtr& graph);

// Routes each quantized weight through prepack and unpack.
void insertPrepack(const GraphPtr& graph);

// For the debug model: layers in Winograd form become an op that does the same in float.
void simulateWinograd(const GraphPtr& graph);

// Replaces each pattern between dequantize and quantize with one jitquant op.
void fuse(const GraphPtr& graph);

// Replace quantized recurrent ops, and lookups in quantized tables, with jitquant's.
void fuseRecurrent(const GraphPtr& graph);
void fuseLookups(const GraphPtr& graph);

// Makes one op of a layer norm next to a quantized layer, the sum before it and the quantizer after it.
void fuseLayerNorm(const GraphPtr& graph);

// Lets a layer quantize its own input when no other op needs the result.
void fuseInputQuantization(const GraphPtr& graph);

// Lets a dynamic pointwise convolution apply the gate before it.
void fuseGates(const GraphPtr& graph);

// Makes one op of two dynamic layers in a row.
void fuseFeedForward(const GraphPtr& graph);

// Makes one op of each chain of views that cuts an operand of attention into heads, or joins its result.
void fuseHeadViews(const GraphPtr& graph);

// Runs the prepack ops, and keeps their results as attributes. Equal calls share one.
void foldPrepack(Module& module);

// Drops annotations and dead code.
void finalize(const GraphPtr& graph);

}  // namespace jitquant::passes
