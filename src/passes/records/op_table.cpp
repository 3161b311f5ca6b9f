#include "passes/records/op_table.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "passes/records/op_conditions.h"

namespace jitquant::passes {
namespace {

using namespace conditions;
using kernels::Activation;

constexpr OperandNames kOnlyBytes{"q", "x_scale", "x_zero_point"};
constexpr OperandNames kLeft{"a", "a_scale", "a_zero_point"}, kRight{"b", "b_scale", "b_zero_point"};

OpRecord conv(Symbol op, Symbol kernel, Packing packing, int64_t spatialDims, int64_t channelAxis = 0) {
  return {.op = op,
          .role = Role::Layer,
          .layout = Layout::MemoryFormat,
          .kernel = kernel,
          .accepts = hasNumericPadding,
          .channelAxis = channelAxis,
          .spatialDims = spatialDims,
          .packing = packing};
}

OpRecord recurrent(Symbol op, Symbol kernel, Symbol fp16Kernel, bool isCell = false) {
  return {.op = op, .role = Role::Recurrent, .kernel = kernel, .fp16Kernel = fp16Kernel, .isCell = isCell};
}

OpRecord sum(Symbol op, Symbol kernel, bool (*accepts)(Node*)) {
  return {.op = op,
          .role = Role::Follower,
          .layout = Layout::Elementwise,
          .kernel = kernel,
          .accepts = accepts,
          .operands = {kLeft, kRight}};
}

OpRecord averagePool(Symbol op, Symbol kernel, Layout layout, bool (*poolsWholeImage)(Node*) = nullptr) {
  return {.op = op,
          .role = Role::Follower,
          .layout = layout,
          .kernel = kernel,
          .operands = {kOnlyBytes},
          .reduces = true,
          .poolsWholeImage = poolsWholeImage};
}

OpRecord norm(Symbol op, Symbol kernel, Layout layout, bool (*accepts)(Node*),
              double (*slope)(Node*, size_t) = nullptr) {
  return {.op = op,
          .role = Role::Follower,
          .layout = layout,
          .kernel = kernel,
          .accepts = accepts,
          .reads = slope != nullptr ? Reads::Either : Reads::Float,
          .slope = slope,
          .activates = true,
          .servesFloats = true};
}

OpRecord bilinear(bool (*accepts)(Node*), const char* absentArgument = nullptr) {
  return {.op = aten::upsample_bilinear2d,
          .role = Role::Follower,
          .layout = Layout::MemoryFormat,
          .kernel = jq::upsample_bilinear2d,
          .accepts = accepts,
          .operands = {kOnlyBytes},
          .absentArgument = absentArgument};
}

OpRecord pad(Layout layout, bool (*accepts)(Node*)) {
  return {.op = aten::pad,
          .role = Role::PassThrough,
          .layout = layout,
          .kernel = jq::pad,
          .accepts = accepts,
          .takesZeroPoint = true};
}

OpRecord maxPool(Symbol op, Symbol kernel) {
  return {.op = op,
          .role = Role::PassThrough,
          .layout = Layout::MemoryFormat,
          .kernel = kernel,
          .keepsGreatest = true};
}

OpRecord clamp(Symbol op, std::optional<Bounds> (*bounds)(Node*), Activation function = Activation::none) {
  return {
      .op = op, .role = Role::Clamp, .layout = Layout::Elementwise, .bounds = bounds, .activation = function};
}

OpRecord activation(Symbol op, Activation function, const char* alpha = nullptr,
                    bool (*accepts)(Node*) = nullptr) {
  return {
      .op = op, .layout = Layout::Elementwise, .accepts = accepts, .activation = function, .alpha = alpha};
}

OpRecord gelu(Activation function, const char* approximate) {
  return {
      .op = aten::gelu, .layout = Layout::Elementwise, .activation = function, .approximate = approximate};
}

OpRecord boundedActivation(Symbol op, Activation function, double low, double high) {
  return {.op = op, .layout = Layout::Elementwise, .activation = function, .range = {{low, high}}};
}

OpRecord view(Symbol op, bool (*accepts)(Node*) = nullptr) {
  return {.op = op, .role = Role::PassThrough, .accepts = accepts, .isView = true};
}

OpRecord slice(Symbol op, bool splits = false) {
  return {.op = op, .role = Role::PassThrough, .layout = Layout::Preserved, .isView = true, .splits = splits};
}

// torch's own operator moves the bytes.
OpRecord copy(Symbol op, Layout layout = Layout::Strided, bool (*accepts)(Node*) = nullptr) {
  return {.op = op, .role = Role::PassThrough, .layout = layout, .accepts = accepts};
}

OpRecord query(Symbol op) { return {.op = op, .role = Role::Query}; }
OpRecord floatOp(Symbol op, Layout layout = Layout::Elementwise) { return {.op = op, .layout = layout}; }

// Where an op has several records, the first that accepts the node counts.
std::vector<OpRecord> records() {
  return {
      {.op = aten::linear,
       .role = Role::Layer,
       .layout = Layout::Contiguous,
       .kernel = jq::linear,
       .packing = {jq::linear_prepack, jq::linear_unpack},
       .fp16Kernel = jq::linear_fp16},
      conv(aten::conv1d, jq::conv1d, {jq::conv1d_prepack, jq::conv1d_unpack}, 1),
      conv(aten::conv2d, jq::conv2d, {jq::conv2d_prepack, jq::conv2d_unpack}, 2),
      conv(aten::conv3d, jq::conv3d, {jq::conv3d_prepack, jq::conv3d_unpack}, 3),
      conv(aten::conv_transpose1d, jq::conv_transpose1d,
           {jq::conv_transpose1d_prepack, jq::conv_transpose1d_unpack}, 1, /*channelAxis=*/1),
      conv(aten::conv_transpose2d, jq::conv_transpose2d,
           {jq::conv_transpose2d_prepack, jq::conv_transpose2d_unpack}, 2, /*channelAxis=*/1),
      conv(aten::conv_transpose3d, jq::conv_transpose3d,
           {jq::conv_transpose3d_prepack, jq::conv_transpose3d_unpack}, 3, /*channelAxis=*/1),

      recurrent(aten::lstm, jq::lstm, jq::lstm_fp16),
      recurrent(aten::gru, jq::gru, jq::gru_fp16),
      recurrent(aten::lstm_cell, jq::lstm_cell, jq::lstm_cell_fp16, /*isCell=*/true),
      recurrent(aten::gru_cell, jq::gru_cell, jq::gru_cell_fp16, /*isCell=*/true),
      {.op = aten::embedding, .role = Role::Lookup, .kernel = jq::embedding},
      {.op = aten::embedding_bag, .role = Role::Lookup, .kernel = jq::embedding_bag},

      sum(aten::add, jq::add, addsTensors<true>),
      sum(aten::add, jq::add_scaled, addsTensors<false>),
      sum(aten::sub, jq::sub, addsTensors<false>),
      {.op = aten::mul,
       .role = Role::Follower,
       .layout = Layout::Elementwise,
       .kernel = jq::mul,
       .accepts = hasTwoTensors,
       .operands = {kLeft, kRight},
       .reads = Reads::Either,
       .slope = slopeOfProduct},
      averagePool(aten::avg_pool1d, jq::avg_pool1d, Layout::RowFormat),
      averagePool(aten::avg_pool2d, jq::avg_pool2d, Layout::MemoryFormat),
      averagePool(aten::avg_pool3d, jq::avg_pool3d, Layout::Contiguous),
      averagePool(aten::adaptive_avg_pool1d, jq::adaptive_avg_pool1d, Layout::RowFormat, hasUnitOutput),
      averagePool(aten::adaptive_avg_pool2d, jq::adaptive_avg_pool2d, Layout::MemoryFormat, hasUnitOutput),
      averagePool(aten::adaptive_avg_pool3d, jq::adaptive_avg_pool3d, Layout::Contiguous, hasUnitOutput),
      {.op = aten::mean,
       .role = Role::Follower,
       .layout = Layout::Contiguous,
       .kernel = jq::mean,
       .accepts = averagesPixels,
       .servesFloats = true,
       .reduces = true,
       .poolsWholeImage = averagesPixels},
      bilinear(takesFactorList),
      bilinear(takesOnlySize, "scale_factors"),
      norm(aten::batch_norm, jq::batch_norm, Layout::MemoryFormat, usesStoredStatistics, slopeOfBatchNorm),
      norm(aten::group_norm, jq::group_norm, Layout::MemoryFormat, nullptr),
      norm(aten::instance_norm, jq::instance_norm, Layout::Contiguous, usesOwnStatistics),
      {.op = aten::prelu,
       .role = Role::Follower,
       .layout = Layout::Preserved,
       .kernel = jq::prelu,
       .reads = Reads::Float},
      {.op = aten::cat,
       .role = Role::Join,
       .layout = Layout::MemoryFormat,
       .kernel = jq::cat,
       .accepts = joinsWrittenList,
       .reads = Reads::Either},

      clamp(
          aten::relu, [](Node*) { return std::optional(Bounds{0.0, std::nullopt}); }, Activation::relu),
      clamp(aten::relu6, [](Node*) { return std::optional(Bounds{0.0, 6.0}); }),
      clamp(aten::hardtanh, boundsFromArguments),
      clamp(aten::clamp, boundsFromArguments),

      maxPool(aten::max_pool1d, jq::max_pool1d),
      maxPool(aten::max_pool2d, jq::max_pool2d),
      maxPool(aten::max_pool3d, jq::max_pool3d),
      pad(Layout::Padded, hasPadMode<PadMode::Zeros>),
      pad(Layout::MemoryFormat, hasPadMode<PadMode::Border>),
      pad(Layout::Contiguous, hasPadMode<PadMode::Circular>),
      copy(kInterpolate, Layout::MemoryFormat, isNearestInAnyLayout),
      copy(kInterpolate, Layout::Strided, isNearest),
      copy(aten::_upsample_nearest_exact2d, Layout::MemoryFormat, hasWholeFactors),
      copy(aten::_upsample_nearest_exact2d),
      copy(aten::upsample_nearest1d, Layout::MemoryFormat),
      copy(aten::upsample_nearest2d, Layout::MemoryFormat, picksAlikeInAnyLayout),
      copy(aten::upsample_nearest2d),
      copy(aten::upsample_nearest3d, Layout::MemoryFormat, picksAlikeInAnyLayout),
      copy(aten::upsample_nearest3d),
      copy(aten::channel_shuffle, Layout::MemoryFormat),
      copy(aten::pixel_shuffle, Layout::MemoryFormat),
      copy(aten::pixel_unshuffle, Layout::MemoryFormat),
      copy(aten::clone),
      copy(aten::flip),
      copy(aten::repeat),
      copy(aten::roll),
      copy(aten::repeat_interleave, Layout::Strided, takesCount),
      slice(aten::narrow),
      slice(aten::slice),
      slice(aten::chunk, true),
      slice(aten::split, true),
      slice(aten::split_with_sizes, true),
      {.op = aten::unbind, .role = Role::PassThrough, .isView = true, .splits = true},
      view(aten::contiguous),
      view(aten::detach),
      view(aten::expand),
      view(aten::expand_as),
      view(aten::flatten),
      view(aten::mT),
      view(aten::movedim),
      view(aten::permute),
      view(aten::reshape),
      view(aten::select),
      view(aten::squeeze),
      view(aten::t),
      view(aten::transpose),
      view(aten::unflatten),
      view(aten::unsqueeze),
      view(aten::view, takesShape),
      view(jq::restore_layout),

      query(aten::dim),
      query(aten::len),
      query(aten::numel),
      query(aten::size),
      query(prim::device),
      query(jq::dim_order),
      query(jq::significant_order),

      gelu(Activation::gelu, "none"),
      gelu(Activation::geluTanh, "tanh"),
      activation(aten::silu, Activation::silu),
      activation(aten::elu, Activation::elu, "alpha", isPlainElu),
      activation(aten::hardswish, Activation::hardswish),
      activation(aten::leaky_relu, Activation::leakyRelu, "negative_slope"),
      activation(aten::mish, Activation::mish),
      boundedActivation(aten::tanh, Activation::tanh, -1, 1),
      boundedActivation(aten::hardsigmoid, Activation::hardsigmoid, 0, 1),
      boundedActivation(aten::sigmoid, Activation::sigmoid, 0, 1),

      // With constant arguments, any elementwise op can be part of a table.
      floatOp(aten::abs),
      floatOp(aten::add),
      floatOp(aten::celu),
      floatOp(aten::clamp_max),
      floatOp(aten::clamp_min),
      floatOp(aten::div),
      floatOp(aten::elu),
      floatOp(aten::erf),
      floatOp(aten::exp),
      floatOp(aten::leaky_relu),
      floatOp(aten::mul),
      floatOp(aten::neg),
      floatOp(aten::pow),
      floatOp(aten::selu),
      floatOp(aten::softplus),
      floatOp(aten::square),
      floatOp(aten::sub),
      {.op = aten::rsub, .layout = Layout::Elementwise, .accepts = hasOneTensor},

      floatOp(aten::batch_norm, Layout::MemoryFormat),
      floatOp(aten::instance_norm, Layout::Contiguous),
      floatOp(aten::mean, Layout::Contiguous),
      floatOp(aten::upsample_bicubic2d, Layout::MemoryFormat),
      floatOp(aten::upsample_bilinear2d, Layout::MemoryFormat),
      floatOp(aten::upsample_linear1d, Layout::MemoryFormat),
      floatOp(aten::upsample_trilinear3d, Layout::MemoryFormat),
      {.op = aten::pad, .layout = Layout::Padded, .accepts = hasPadMode<PadMode::Constant>},
      floatOp(aten::layer_norm, Layout::Contiguous),
      floatOp(aten::baddbmm, Layout::Contiguous),
      floatOp(aten::bmm, Layout::Contiguous),
      floatOp(aten::matmul, Layout::Contiguous),
      {.op = aten::log_softmax, .layout = Layout::Contiguous, .accepts = keepsDtype},
      {.op = aten::softmax, .layout = Layout::Contiguous, .accepts = keepsDtype},
  };
}

c10::ArrayRef<const OpRecord*> recordsOf(Symbol op) {
  static const auto table = [] {
    std::unordered_map<Symbol, std::vector<const OpRecord*>> byOp;
    for (const OpRecord& record : allRecords()) byOp[record.op].push_back(&record);
    return byOp;
  }();
  const auto entry = table.find(op);
  return entry == table.end() ? c10::ArrayRef<const OpRecord*>() : entry->second;
}

// Rules out the overloads for numbers, lists and strings, and those that write to an `out` tensor.
bool isFunctionOfTensor(Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr && !schema->is_mutable() && !node->inputs().empty() &&
         (isTensor(node->input(0)) || node->kind() == aten::cat);
}

bool describes(const OpRecord& record, Node* node) {
  if (record.accepts != nullptr && !record.accepts(node)) return false;
  if (record.bounds != nullptr && !record.bounds(node)) return false;
  if (record.approximate != nullptr && textArgument(node, "approximate") != record.approximate) return false;
  return record.alpha == nullptr || std::isfinite(numberArgument(node, record.alpha).value_or(NAN));
}

}  // namespace

const std::vector<OpRecord>& allRecords() {
  static const std::vector<OpRecord> table = records();
  return table;
}

const OpRecord* findRecord(Node* node) {
  const auto candidates = recordsOf(node->kind());
  if (candidates.empty() || !isFunctionOfTensor(node)) return nullptr;
  const auto* record = std::ranges::find_if(
      candidates, [&](const OpRecord* candidate) { return describes(*candidate, node); });
  return record == candidates.end() ? nullptr : *record;
}

std::optional<LayerKind> layerKindOf(Symbol op) {
  const auto candidates = recordsOf(op);
  if (candidates.empty()) return std::nullopt;
  switch (candidates.front()->role) {
    case Role::Layer:
      return candidates.front()->spatialDims == 0 ? LayerKind::Linear : LayerKind::Convolution;
    case Role::Recurrent:
      return LayerKind::Recurrent;
    case Role::Lookup:
      return LayerKind::Table;
    default:
      return std::nullopt;
  }
}

bool isElementwise(Symbol op) {
  const auto candidates = recordsOf(op);
  return !candidates.empty() && candidates.front()->layout == Layout::Elementwise;
}

const OpRecord& convolutionRecord(int64_t spatialDims, bool isTransposed) {
  return *std::ranges::find_if(allRecords(), [&](const OpRecord& record) {
    return record.spatialDims == spatialDims && (record.channelAxis != 0) == isTransposed;
  });
}

bool isPlainSum(Node* node) {
  return node->kind() == aten::add && isFunctionOfTensor(node) && addsTensors<true>(node);
}

bool readsOnlyShape(const Use& use) {
  return hasRole(use.user, Role::Query) || (use.user->kind() == aten::expand_as && use.offset == 1);
}

std::vector<Value*> resultsOf(Node* node) {
  if (!findRecord(node)->splits) return node->outputs().vec();
  Node* user = soleUser(node->output());
  return user != nullptr && user->kind() == prim::ListUnpack ? user->outputs().vec() : std::vector<Value*>();
}

}  // namespace jitquant::passes
