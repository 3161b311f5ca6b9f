#include "passes/records/op_traits.h"

#include <unordered_map>

#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

std::unordered_map<Symbol, OpTraits> traitsByOp() {
  std::unordered_map<Symbol, OpTraits> table;
  const auto rank = [&](RankRule rule, std::initializer_list<Symbol> ops) {
    for (const Symbol op : ops) table[op].rank = rule;
  };
  const auto mark = [&](bool OpTraits::* trait, std::initializer_list<Symbol> ops) {
    for (const Symbol op : ops) table[op].*trait = true;
  };

  rank(RankRule::One, {aten::arange});
  rank(RankRule::Same,
       {aten::contiguous, aten::layer_norm, aten::mT, aten::slice, aten::to, aten::transpose});
  rank(RankRule::OneMore, {aten::unsqueeze});
  rank(RankRule::OneLess, {aten::select});
  rank(RankRule::OfShape, {aten::expand, aten::permute, aten::reshape, aten::view});
  rank(RankRule::OfIndices, {aten::embedding});
  rank(RankRule::OfLinear, {aten::linear});
  rank(RankRule::OfAttention, {aten::scaled_dot_product_attention});

  mark(&OpTraits::isOtherProduct,
       {aten::_convolution, aten::addmm, aten::baddbmm, aten::bilinear, aten::bmm, aten::convolution,
        aten::einsum, aten::matmul, aten::mm, aten::mv, aten::rnn_relu, aten::rnn_relu_cell, aten::rnn_tanh,
        aten::rnn_tanh_cell, aten::tensordot});
  mark(&OpTraits::isDropout,
       {aten::alpha_dropout, aten::alpha_dropout_, aten::dropout, aten::dropout_, aten::feature_alpha_dropout,
        aten::feature_alpha_dropout_, aten::feature_dropout, aten::feature_dropout_, aten::native_dropout});
  mark(&OpTraits::isFastPath, {aten::_native_multi_head_attention, aten::_nested_tensor_from_mask,
                               aten::_transformer_encoder_layer_fwd});
  mark(&OpTraits::passesStridesOn,
       {aten::cat, aten::scaled_dot_product_attention, jq::attention, prim::ListConstruct, prim::ListUnpack});
  mark(&OpTraits::permutes, {aten::permute, aten::transpose});

  const auto aliases = [&](size_t input, std::initializer_list<const char*> names) {
    for (const char* name : names) table[Symbol::aten(name)].hiddenAlias = input;
  };
  // Conversions
  aliases(0, {"_cast_Byte", "_cast_Char", "_cast_Double", "_cast_Float", "_cast_Half", "_cast_Int",
              "_cast_Long", "_cast_Short", "_saturate_weight_to_fp16", "_to_cpu", "conj_physical", "data",
              "dequantize", "lift", "to_dense", "type_as"});
  // Shapes and pieces
  aliases(0, {"_reshape_from_tensor", "_unsafe_view", "atleast_1d", "atleast_2d", "atleast_3d",
              "broadcast_tensors", "cartesian_prod", "flatten_dense_tensors", "meshgrid", "sum_to_size",
              "unflatten_dense_tensors", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"});
  aliases(0, {"alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout"});
  aliases(1, {"einsum", "set", "set_"});

  mark(&OpTraits::givesFloat32,
       {jq::conv1d, jq::conv2d, jq::conv3d, jq::dequantize, jq::embedding, jq::embedding_fp16,
        jq::embedding_tied, jq::linear, jq::linear_fp16, jq::linear_rows});
  mark(&OpTraits::demandsFloat32, {jq::linear_fp16, jq::quantize, jq::quantize_rows});
  for (const OpRecord& record : allRecords()) {
    if (record.role == Role::Layer) table[record.kernel].isStaticLayer = true;
  }
  return table;
}

}  // namespace

const OpTraits& traitsOf(const Node* node) {
  static const std::unordered_map<Symbol, OpTraits> table = traitsByOp();
  static const OpTraits none;
  const auto entry = table.find(node->kind());
  return entry == table.end() ? none : entry->second;
}

}  // namespace jitquant::passes
