// jitquant's operators, as torch names its own in `aten`. docs/operators.md and docs/dynamic-operators.md
// give their arguments.
#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

inline bool isOwnOperator(Symbol op) { return op.ns() == Symbol::fromQualString("namespaces::jitquant"); }

namespace jq {

#define JITQUANT_OPERATOR(name) inline const Symbol name = Symbol::fromQualString("jitquant::" #name)
#define JITQUANT_PACKING(name)       \
  JITQUANT_OPERATOR(name##_prepack); \
  JITQUANT_OPERATOR(name##_unpack)
#define JITQUANT_PACKED_OPERATOR(name) \
  JITQUANT_OPERATOR(name);             \
  JITQUANT_PACKING(name)

// Rounding
JITQUANT_OPERATOR(quantize);
JITQUANT_OPERATOR(dequantize);
JITQUANT_OPERATOR(dequantize_per_channel);
JITQUANT_OPERATOR(quantize_rows);
JITQUANT_OPERATOR(dequantize_rows);
JITQUANT_OPERATOR(rotate);
JITQUANT_OPERATOR(round_to_fp16);

// Static layers
JITQUANT_PACKED_OPERATOR(linear);
JITQUANT_PACKED_OPERATOR(conv1d);
JITQUANT_PACKED_OPERATOR(conv2d);
JITQUANT_PACKED_OPERATOR(conv3d);
JITQUANT_PACKED_OPERATOR(conv_transpose1d);
JITQUANT_PACKED_OPERATOR(conv_transpose2d);
JITQUANT_PACKED_OPERATOR(conv_transpose3d);
JITQUANT_PACKING(conv2d_winograd);
JITQUANT_OPERATOR(conv2d_winograd_simulate);

// Between static layers
JITQUANT_OPERATOR(add);
JITQUANT_OPERATOR(add_scaled);
JITQUANT_OPERATOR(sub);
JITQUANT_OPERATOR(mul);
JITQUANT_OPERATOR(relu);
JITQUANT_OPERATOR(prelu);
JITQUANT_OPERATOR(clamp);
JITQUANT_OPERATOR(apply_table);
JITQUANT_OPERATOR(try_table);
JITQUANT_OPERATOR(mend_samples);
JITQUANT_OPERATOR(cat);
JITQUANT_OPERATOR(pad);
JITQUANT_OPERATOR(mean);
JITQUANT_OPERATOR(avg_pool1d);
JITQUANT_OPERATOR(avg_pool2d);
JITQUANT_OPERATOR(avg_pool3d);
JITQUANT_OPERATOR(adaptive_avg_pool1d);
JITQUANT_OPERATOR(adaptive_avg_pool2d);
JITQUANT_OPERATOR(adaptive_avg_pool3d);
JITQUANT_OPERATOR(max_pool1d);
JITQUANT_OPERATOR(max_pool2d);
JITQUANT_OPERATOR(max_pool3d);
JITQUANT_OPERATOR(upsample_bilinear2d);
JITQUANT_OPERATOR(batch_norm);
JITQUANT_OPERATOR(group_norm);
JITQUANT_OPERATOR(instance_norm);

// Dynamic and fp16 layers
JITQUANT_OPERATOR(linear_rows);
JITQUANT_OPERATOR(linear_dynamic);
JITQUANT_OPERATOR(linear_gated);
JITQUANT_OPERATOR(feed_forward);
JITQUANT_PACKED_OPERATOR(linear_fp16);
JITQUANT_OPERATOR(lstm);
JITQUANT_OPERATOR(lstm_fp16);
JITQUANT_OPERATOR(lstm_cell);
JITQUANT_OPERATOR(lstm_cell_fp16);
JITQUANT_OPERATOR(gru);
JITQUANT_OPERATOR(gru_fp16);
JITQUANT_OPERATOR(gru_cell);
JITQUANT_OPERATOR(gru_cell_fp16);
JITQUANT_PACKED_OPERATOR(embedding);
JITQUANT_OPERATOR(embedding_bag);
JITQUANT_OPERATOR(embedding_tied);
JITQUANT_OPERATOR(embedding_fp16);

// Between dynamic layers
JITQUANT_OPERATOR(attention);
JITQUANT_OPERATOR(split_heads);
JITQUANT_OPERATOR(merge_heads);
JITQUANT_OPERATOR(layer_norm);
JITQUANT_OPERATOR(layer_norm_quantize);

// Padding
JITQUANT_OPERATOR(expands_to);
JITQUANT_OPERATOR(find_tokens);
JITQUANT_OPERATOR(pack_tokens);
JITQUANT_OPERATOR(unpack_tokens);

// Layouts
JITQUANT_OPERATOR(dim_order);
JITQUANT_OPERATOR(significant_order);
JITQUANT_OPERATOR(memory_format_order);
JITQUANT_OPERATOR(row_format_order);
JITQUANT_OPERATOR(pad_order);
JITQUANT_OPERATOR(common_order);
JITQUANT_OPERATOR(merge_orders);
JITQUANT_OPERATOR(restore_layout);

// Autograd
JITQUANT_OPERATOR(refuse_gradients);

// A barrier for torch's interpreter
JITQUANT_OPERATOR(sequence_point);

#undef JITQUANT_PACKED_OPERATOR
#undef JITQUANT_PACKING
#undef JITQUANT_OPERATOR

}  // namespace jq

// The operator behind F.interpolate, for which torch declares no symbol.
inline const Symbol kInterpolate = Symbol::aten("__interpolate");

}  // namespace jitquant::passes
