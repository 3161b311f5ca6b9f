// Rewrites of the frozen float graph that leave less to compute, and more to fuse.
#pragma once

#include "passes/ir/modules.h"
#include "passes/observe/saved_layers.h"

namespace jitquant::passes {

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

// Looks up indices once where they are expanded, as a batch's default token types are.
void expandAfterLookups(const GraphPtr& graph);

// Runs the row-wise ops before a select or slice on only the rows that it can read.
void skipUnreadRows(const GraphPtr& graph);

// Moves products, quotients and sums with constants that differ by channel at most into the weight and the
// bias of the layer before them.
void foldScalesAndShifts(const Module& module, const ObservedLayers& observed);

// Cuts a linear layer into several where others use some rows of its weight, so that each is stored once.
void splitOverlappingLayers(const Module& module);

// Makes one linear layer of those that read the same input with the same settings, such as attention's
// query, key and value.
void mergeSiblingLayers(const Module& module, const ObservedLayers& observed);

}  // namespace jitquant::passes
