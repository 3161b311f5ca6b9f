// Passes that put jitquant's operators in the place of torch's.
#pragma once

#include "passes/selection/selection.h"

namespace jitquant::passes {

// Makes a jitquant::attention of attention, fused or written out, that reads quantized layers. It runs before
// the selection, so that no pattern takes one of its ops.
void fuseAttention(const GraphPtr& graph, bool allowsInt8);

// Replaces each selected pattern, with the dequantize ops before it and the quantize op after it, by one op.
void fusePatterns(const GraphPtr& graph, const Selection& selection);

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

// Makes backward raise for whatever is computed by jitquant's operators and then returned or stored.
// Otherwise it would follow only the float paths around them.
void refuseGradients(const GraphPtr& graph);

// Drops annotations and dead code.
void finalize(const GraphPtr& graph);

}  // namespace jitquant::passes
