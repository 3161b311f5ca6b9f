#include "passes/records/op_table.h"

#include <algorithm>
#include <unordered_map>

#include "passes/records/op_conditions.h"

namespace jitquant::passes {
namespace {

using namespace conditions;
using Names = std::vector<const char*>;

OpRecord conv(const char* op, const char* kernel, int64_t channelAxis) {
  return {.op = op,
          .role = Role::Layer,
          .layout = Layout::MemoryFormat,
          .kernel = kernel,
          .accepts = hasNumericPadding,
          .channelAxis = channelAxis};
}

OpRecord sum(const char* op, const char* kernel, bool (*accepts)(Node*), const Names& arguments) {
  return {.op = op,
          .role = Role::Follower,
          .layout = Layout::Elementwise,
          .kernel = kernel,
          .accepts = accepts,
          .operands = 2,
          .arguments = arguments};
}

OpRecord averagePool(const char* op, const char* kernel, Layout layout,
                     bool (*poolsWholeImage)(Node*) = nullptr) {
  return {.op = op,
          .role = Role::Follower,
          .layout = layout,
          .kernel = kernel,
          .reduces = true,
          .poolsWholeImage = poolsWholeImage};
}

OpRecord norm(const char* op, const char* kernel, Layout layout, bool (*accepts)(Node*),
              const Names& arguments, double (*slope)(Node*, size_t) = nullptr) {
  return {.op = op,
          .role = Role::Follower,
          .layout = layout,
          .kernel = kernel,
          .accepts = accepts,
          .arguments = arguments,
          .reads = slope != nullptr ? Reads::Either : Reads::Float,
          .slope = slope,
          .activates = true,
          .servesFloats = true};
}

OpRecord bilinear(bool (*accepts)(Node*), const char* factors) {
  return {.op = "aten::upsample_bilinear2d",
          .role = Role::Follower,
          .layout = Layout::MemoryFormat,
          .kernel = "jitquant::upsample_bilinear2d",
          .accepts = accepts,
          .arguments = Names{"output_size", "align_corners", factors}};
}

OpRecord pad(Layout layout, bool (*accepts)(Node*)) {
  return {.op = "aten::pad",
          .role = Role::PassThrough,
          .layout = layout,
          .kernel = "jitquant::pad",
          .accepts = accepts,
          .takesZeroPoint = true,
          .arguments = Names{"pad", "mode"}};
}

OpRecord maxPool(const char* op, const char* kernel) {
  return {.op = op, .role = Role::PassThrough, .layout = Layout::MemoryFormat, .kernel = kernel};
}

OpRecord clamp(const char* op, std::optional<Bounds> (*bounds)(Node*), const char* activation = nullptr) {
  return {.op = op,
          .role = Role::Clamp,
          .layout = Layout::Elementwise,
          .bounds = bounds,
          .activation = activation};
}

OpRecord activation(const char* op, const char* name, bool (*accepts)(Node*) = nullptr) {
  return {.op = op, .layout = Layout::Elementwise, .accepts = accepts, .staticActivation = name};
}

OpRecord dynamicActivation(const char* op, const char* name, bool (*accepts)(Node*) = nullptr) {
  return {.op = op,
          .layout = Layout::Elementwise,
          .accepts = accepts,
          .activation = name,
          .staticActivation = name};
}

OpRecord gate(const char* op, const char* name) {
  return {.op = op, .layout = Layout::Elementwise, .staticActivation = name, .isGate = true};
}

OpRecord view(const char* op, bool (*accepts)(Node*) = nullptr) {
  return {.op = op, .role = Role::PassThrough, .accepts = accepts, .isView = true};
}

OpRecord slice(const char* op, bool splits = false) {
  return {.op = op, .role = Role::PassThrough, .layout = Layout::Preserved, .isView = true, .splits = splits};
}

// torch's own operator moves the bytes.
OpRecord copy(const char* op, Layout layout = Layout::Strided, bool (*accepts)(Node*) = nullptr) {
  return {.op = op, .role = Role::PassThrough, .layout = layout, .accepts = accepts};
}

OpRecord query(const char* op) { return {.op = op, .role = Role::Query}; }
OpRecord floatOp(const char* op, Layout layout = Layout::Elementwise) { return {.op = op, .layout = layout}; }

// Where an op has several records, the first that accepts the node counts.
std::vector<OpRecord> records() {
  return {
      {.op = "aten::linear", .role = Role::Layer, .layout = Layout::Contiguous, .kernel = "jitquant::linear"},
      conv("aten::conv1d", "jitquant::conv1d", 0),
      conv("aten::conv2d", "jitquant::conv2d", 0),
      conv("aten::conv3d", "jitquant::conv3d", 0),
      conv("aten::conv_transpose1d", "jitquant::conv_transpose1d", 1),
      conv("aten::conv_transpose2d", "jitquant::conv_transpose2d", 1),
      conv("aten::conv_transpose3d", "jitquant::conv_transpose3d", 1),

      {.op = "aten::lstm", .role = Role::Recurrent, .kernel = "jitquant::lstm"},
      {.op = "aten::gru", .role = Role::Recurrent, .kernel = "jitquant::gru"},
      {.op = "aten::lstm_cell", .role = Role::Recurrent, .kernel = "jitquant::lstm_cell", .isCell = true},
      {.op = "aten::gru_cell", .role = Role::Recurrent, .kernel = "jitquant::gru_cell", .isCell = true},
      {.op = "aten::embedding", .role = Role::Lookup, .kernel = "jitquant::embedding"},
      {.op = "aten::embedding_bag", .role = Role::Lookup, .kernel = "jitquant::embedding_bag"},

      sum("aten::add", "jitquant::add", addsTensors<true>, {}),
      sum("aten::add", "jitquant::add_scaled", addsTensors<false>, {"alpha"}),
      sum("aten::sub", "jitquant::sub", addsTensors<false>, {"alpha"}),
      {.op = "aten::mul",
       .role = Role::Follower,
       .layout = Layout::Elementwise,
       .kernel = "jitquant::mul",
       .accepts = hasTwoTensors,
       .operands = 2,
       .reads = Reads::Either,
       .slope = slopeOfProduct},
      averagePool("aten::avg_pool1d", "jitquant::avg_pool1d", Layout::RowFormat),
      averagePool("aten::avg_pool2d", "jitquant::avg_pool2d", Layout::MemoryFormat),
      averagePool("aten::avg_pool3d", "jitquant::avg_pool3d", Layout::Contiguous),
      averagePool("aten::adaptive_avg_pool1d", "jitquant::adaptive_avg_pool1d", Layout::RowFormat,
                  hasUnitOutput),
      averagePool("aten::adaptive_avg_pool2d", "jitquant::adaptive_avg_pool2d", Layout::MemoryFormat,
                  hasUnitOutput),
      averagePool("aten::adaptive_avg_pool3d", "jitquant::adaptive_avg_pool3d", Layout::Contiguous,
                  hasUnitOutput),
      {.op = "aten::mean",
       .role = Role::Follower,
       .layout = Layout::Contiguous,
       .kernel = "jitquant::mean",
       .accepts = averagesPixels,
       .arguments = Names{"dim", "keepdim"},
       .servesFloats = true,
       .reduces = true,
       .poolsWholeImage = averagesPixels},
      bilinear(takesFactorList, "scale_factors"),
      bilinear(takesOnlySize, "scales_h"),
      norm("aten::batch_norm", "jitquant::batch_norm", Layout::MemoryFormat, usesStoredStatistics,
           {"weight", "bias", "running_mean", "running_var", "eps"}, slopeOfBatchNorm),
      norm("aten::group_norm", "jitquant::group_norm", Layout::MemoryFormat, nullptr,
           {"num_groups", "weight", "bias", "eps"}),
      norm("aten::instance_norm", "jitquant::instance_norm", Layout::Contiguous, usesOwnStatistics,
           {"weight", "bias", "eps"}),
      {.op = "aten::prelu",
       .role = Role::Follower,
       .layout = Layout::Preserved,
       .kernel = "jitquant::prelu",
       .reads = Reads::Float},
      {.op = "aten::cat",
       .role = Role::Join,
       .layout = Layout::MemoryFormat,
       .kernel = "jitquant::cat",
       .accepts = joinsWrittenList,
       .reads = Reads::Either},

      clamp(
          "aten::relu", [](Node*) { return std::optional(Bounds{0.0, std::nullopt}); }, "relu"),
      clamp("aten::relu6", [](Node*) { return std::optional(Bounds{0.0, 6.0}); }),
      clamp("aten::hardtanh", boundsFromArguments),
      clamp("aten::clamp", boundsFromArguments),

      maxPool("aten::max_pool1d", "jitquant::max_pool1d"),
      maxPool("aten::max_pool2d", "jitquant::max_pool2d"),
      maxPool("aten::max_pool3d", "jitquant::max_pool3d"),
      pad(Layout::Padded, hasPadMode<PadMode::Zeros>),
      pad(Layout::MemoryFormat, hasPadMode<PadMode::Border>),
      pad(Layout::Contiguous, hasPadMode<PadMode::Circular>),
      copy("aten::__interpolate", Layout::MemoryFormat, isNearest),
      copy("aten::_upsample_nearest_exact2d", Layout::MemoryFormat),
      copy("aten::upsample_nearest1d", Layout::MemoryFormat),
      copy("aten::upsample_nearest2d", Layout::MemoryFormat),
      copy("aten::upsample_nearest3d", Layout::MemoryFormat),
      copy("aten::channel_shuffle", Layout::MemoryFormat),
      copy("aten::pixel_shuffle", Layout::MemoryFormat),
      copy("aten::pixel_unshuffle", Layout::MemoryFormat),
      copy("aten::clone"),
      copy("aten::flip"),
      copy("aten::repeat"),
      copy("aten::roll"),
      copy("aten::repeat_interleave", Layout::Strided, takesCount),
      slice("aten::narrow"),
      slice("aten::slice"),
      slice("aten::chunk", true),
      slice("aten::split", true),
      slice("aten::split_with_sizes", true),
      {.op = "aten::unbind", .role = Role::PassThrough, .isView = true, .splits = true},
      view("aten::contiguous"),
      view("aten::detach"),
      view("aten::expand"),
      view("aten::expand_as"),
      view("aten::flatten"),
      view("aten::mT"),
      view("aten::movedim"),
      view("aten::permute"),
      view("aten::reshape"),
      view("aten::select"),
      view("aten::squeeze"),
      view("aten::t"),
      view("aten::transpose"),
      view("aten::unflatten"),
      view("aten::unsqueeze"),
      view("aten::view", takesShape),
      view("jitquant::restore_layout"),

      query("aten::dim"),
      query("aten::len"),
      query("aten::numel"),
      query("aten::size"),
      query("prim::device"),
      query("jitquant::dim_order"),
      query("jitquant::significant_order"),

      dynamicActivation("aten::gelu", "gelu", isGelu<false>),
      dynamicActivation("aten::gelu", "gelu_tanh", isGelu<true>),
      dynamicActivation("aten::silu", "silu"),
      activation("aten::elu", "elu", isPlainElu),
      activation("aten::hardswish", "hardswish"),
      activation("aten::leaky_relu", "leaky_relu", hasConstantAlpha),
      activation("aten::mish", "mish"),
      activation("aten::tanh", "tanh"),
      gate("aten::hardsigmoid", "hardsigmoid"),
      gate("aten::sigmoid", "sigmoid"),

      // With constant arguments, any elementwise op can be part of a table.
      floatOp("aten::abs"),
      floatOp("aten::add"),
      floatOp("aten::celu"),
      floatOp("aten::clamp_max"),
      floatOp("aten::clamp_min"),
      floatOp("aten::div"),
      floatOp("aten::elu"),
      floatOp("aten::erf"),
      floatOp("aten::exp"),
      floatOp("aten::leaky_relu"),
      floatOp("aten::mul"),
      floatOp("aten::neg"),
      floatOp("aten::pow"),
      floatOp("aten::selu"),
      floatOp("aten::softplus"),
      floatOp("aten::square"),
      floatOp("aten::sub"),
      {.op = "aten::rsub", .layout = Layout::Elementwise, .accepts = hasOneTensor},

      floatOp("aten::batch_norm", Layout::MemoryFormat),
      floatOp("aten::instance_norm", Layout::Contiguous),
      floatOp("aten::mean", Layout::Contiguous),
      floatOp("aten::upsample_bicubic2d", Layout::MemoryFormat),
      floatOp("aten::upsample_bilinear2d", Layout::MemoryFormat),
      floatOp("aten::upsample_linear1d", Layout::MemoryFormat),
      floatOp("aten::upsample_trilinear3d", Layout::MemoryFormat),
      {.op = "aten::pad", .layout = Layout::Padded, .accepts = hasPadMode<PadMode::Constant>},
      floatOp("aten::layer_norm", Layout::Contiguous),
      floatOp("aten::baddbmm", Layout::Contiguous),
      floatOp("aten::bmm", Layout::Contiguous),
      floatOp("aten::matmul", Layout::Contiguous),
      {.op = "aten::log_softmax", .layout = Layout::Contiguous, .accepts = keepsDtype},
      {.op = "aten::softmax", .layout = Layout::Contiguous, .accepts = keepsDtype},
  };
}

const std::unordered_map<Symbol, std::vector<OpRecord>>& recordsByOp() {
  static const auto table = [] {
    std::unordered_map<Symbol, std::vector<OpRecord>> byOp;
    for (const OpRecord& record : records()) byOp[Symbol::fromQualString(record.op)].push_back(record);
    return byOp;
  }();
  return table;
}

// Rules out the overloads for numbers, lists and strings, and those that write to an `out` tensor.
bool isFunctionOfTensor(Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema != nullptr && !schema->is_mutable() && !node->inputs().empty() &&
         (isTensor(node->input(0)) || node->kind() == aten::cat);
}

}  // namespace

const OpRecord* findRecord(Node* node) {
  const auto entry = recordsByOp().find(node->kind());
  if (entry == recordsByOp().end() || !isFunctionOfTensor(node)) return nullptr;
  const auto record = std::ranges::find_if(entry->second, [&](const OpRecord& candidate) {
    return (candidate.accepts == nullptr || candidate.accepts(node)) &&
           (candidate.bounds == nullptr || candidate.bounds(node));
  });
  return record == entry->second.end() ? nullptr : &*record;
}

bool isElementwise(Symbol op) {
  const auto entry = recordsByOp().find(op);
  return entry != recordsByOp().end() && entry->second.front().layout == Layout::Elementwise;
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
