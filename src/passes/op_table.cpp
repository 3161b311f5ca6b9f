#include "passes/op_table.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <unordered_map>

namespace jitquant::passes {
namespace {

bool hasNumericPadding(Node* node) { return node->input(4)->type()->kind() == c10::TypeKind::ListType; }
bool isPlainSum(Node* node) { return isTensor(node->input(1)) && constantNumber(node->input(2)) == 1.0; }
bool takesShape(Node* node) { return node->input(1)->type()->kind() == c10::TypeKind::ListType; }
bool keepsDtype(Node* node) { return node->input(2)->mustBeNone(); }

template <bool kTanh>
bool isGelu(Node* node) {
  return torch::jit::constant_as<std::string>(node->input(1)) == (kTanh ? "tanh" : "none");
}

std::optional<Bounds> boundsFromArguments(Node* node) {
  const Bounds bounds{constantNumber(node->input(1)), constantNumber(node->input(2))};
  if (!bounds.min && !node->input(1)->mustBeNone()) return std::nullopt;
  if (!bounds.max && !node->input(2)->mustBeNone()) return std::nullopt;
  if (bounds.min && bounds.max && *bounds.min > *bounds.max) return std::nullopt;
  return bounds;
}

OpRecord conv(const char* op, const char* kernel, int64_t channelAxis) {
  return {.op = op,
          .role = Role::Layer,
          .layout = Layout::MemoryFormat,
          .kernel = kernel,
          .accepts = hasNumericPadding,
          .channelAxis = channelAxis};
}

OpRecord averagePool(const char* op, const char* kernel) {
  return {
      .op = op, .role = Role::Follower, .layout = Layout::MemoryFormat, .kernel = kernel, .reduces = true};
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
  return {.op = op, .layout = Layout::Elementwise, .accepts = accepts, .activation = name};
}

OpRecord view(const char* op, bool (*accepts)(Node*) = nullptr) {
  return {.op = op, .role = Role::PassThrough, .accepts = accepts, .isView = true};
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

      {.op = "aten::add",
       .role = Role::Follower,
       .layout = Layout::Elementwise,
       .kernel = "jitquant::add",
       .accepts = isPlainSum,
       .operands = 2,
       .droppedArguments = 1},
      averagePool("aten::avg_pool1d", "jitquant::avg_pool1d"),
      averagePool("aten::avg_pool2d", "jitquant::avg_pool2d"),
      averagePool("aten::avg_pool3d", "jitquant::avg_pool3d"),
      averagePool("aten::adaptive_avg_pool1d", "jitquant::adaptive_avg_pool1d"),
      averagePool("aten::adaptive_avg_pool2d", "jitquant::adaptive_avg_pool2d"),
      averagePool("aten::adaptive_avg_pool3d", "jitquant::adaptive_avg_pool3d"),

      clamp(
          "aten::relu", [](Node*) { return std::optional(Bounds{0.0, std::nullopt}); }, "relu"),
      clamp("aten::relu6", [](Node*) { return std::optional(Bounds{0.0, 6.0}); }),
      clamp("aten::hardtanh", boundsFromArguments),
      clamp("aten::clamp", boundsFromArguments),

      maxPool("aten::max_pool1d", "jitquant::max_pool1d"),
      maxPool("aten::max_pool2d", "jitquant::max_pool2d"),
      maxPool("aten::max_pool3d", "jitquant::max_pool3d"),
      view("aten::contiguous"),
      view("aten::expand"),
      view("aten::flatten"),
      view("aten::mT"),
      view("aten::narrow"),
      view("aten::permute"),
      view("aten::reshape"),
      view("aten::select"),
      view("aten::slice"),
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

      activation("aten::gelu", "gelu", isGelu<false>),
      activation("aten::gelu", "gelu_tanh", isGelu<true>),
      activation("aten::silu", "silu"),
      floatOp("aten::add"),
      floatOp("aten::div"),
      floatOp("aten::elu"),
      floatOp("aten::hardsigmoid"),
      floatOp("aten::hardswish"),
      floatOp("aten::leaky_relu"),
      floatOp("aten::mul"),
      floatOp("aten::neg"),
      floatOp("aten::sigmoid"),
      floatOp("aten::sub"),
      floatOp("aten::tanh"),
      floatOp("aten::batch_norm", Layout::MemoryFormat),
      floatOp("aten::layer_norm", Layout::Contiguous),
      floatOp("aten::baddbmm", Layout::Contiguous),
      floatOp("aten::bmm", Layout::Contiguous),
      floatOp("aten::matmul", Layout::Contiguous),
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
  return schema != nullptr && !schema->is_mutable() && !node->inputs().empty() && isTensor(node->input(0));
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

}  // namespace jitquant::passes
