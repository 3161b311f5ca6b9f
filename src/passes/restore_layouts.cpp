// A value is "displaced" when its strides may differ from those in the float model. For each, the
// graph computes the order of dimensions that float would have had, from the tensors that entered.
// Orders that nothing needs are dead code. See ops/float_layout.cpp for their form.
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/shared_uses.h"

namespace jitquant::passes {
namespace {

struct Order {
  Value* dims;
  bool isMemoryFormat;  // known to be either contiguous or channels-last
};

class LayoutTracker {
 public:
  explicit LayoutTracker(const GraphPtr& graph) : graph_(graph), written_(writtenTensors(graph)) {
    // A fused add writes in the layer's layout, where float would follow the first operand.
    for (const Pattern& pattern : matchPatterns(graph)) {
      if (pattern.residual && pattern.residual->offset == 0)
        addsLedByResidual_.insert(pattern.residual->user);
    }
  }

  void visit(Node* node) {
    const OpRecord* record = findRecord(node);
    if (record == nullptr || record->role == Role::Query) return;
    const WithInsertPoint guard(node);
    std::optional<Order> order;
    if (record->layout == Layout::MemoryFormat) order = memoryFormatOrder(node);
    if (record->layout == Layout::Elementwise) order = elementwiseOrder(node);
    if (order) displace(node->output(), *order);
  }

 private:
  std::optional<Order> memoryFormatOrder(Node* node) {
    const auto input = orders_.find(node->input(0));
    if (input == orders_.end() && schemeOf(node) != Scheme::Static) return std::nullopt;
    if (hasChannelsLastWeight(node)) {
      const bool is3d = node->kind() == aten::conv3d || node->kind() == aten::conv_transpose3d;
      const std::vector<int64_t> dims =
          is3d ? std::vector<int64_t>{-5, -3, -2, -1, -4} : std::vector<int64_t>{-4, -2, -1, -3};
      return Order{graph_->insertConstant(dims), true};
    }
    if (input != orders_.end() && input->second.isMemoryFormat) return input->second;
    return Order{insertOp(*graph_, "jitquant::memory_format_order", {dimsOf(node->input(0))}), true};
  }

  static bool hasChannelsLastWeight(Node* node) {
    if (!hasRole(node, Role::Layer)) return false;
    const auto floatWeight = constantTensor(node->input(1));
    return floatWeight ? floatWeight->suggest_memory_format() != at::MemoryFormat::Contiguous
                       : node->hasAttribute(key::channelsLast());
  }

  std::optional<Order> elementwiseOrder(Node* node) {
    if (const auto first = orders_.find(node->input(0)); first != orders_.end()) return first->second;
    const auto second = node->inputs().size() > 1 ? orders_.find(node->input(1)) : orders_.end();
    if (second != orders_.end()) {
      return Order{insertOp(*graph_, "jitquant::merge_orders", {dimsOf(node->input(0)), second->second.dims}),
                   false};
    }
    if (addsLedByResidual_.contains(node)) return Order{dimsOf(node->input(0)), false};
    return std::nullopt;
  }

  Value* dimsOf(Value* tensor) {
    const auto known = orders_.find(tensor);
    return known != orders_.end() ? known->second.dims : insertOp(*graph_, "jitquant::dim_order", {tensor});
  }

  static bool takesAnyLayout(const Use& use) {
    const OpRecord* record = findRecord(use.user);
    if (record == nullptr) return false;
    if (record->role == Role::Query) return true;
    return record->layout != Layout::Strided && use.offset < (record->layout == Layout::Elementwise ? 2 : 1);
  }

  // All readers of a tensor that is written to must see the same memory.
  void displace(Value* value, const Order& order) {
    const bool isWritten = written_.contains(value);
    std::vector<Use> exposed;
    for (const Use& use : value->uses()) {
      if (isWritten || !takesAnyLayout(use)) exposed.push_back(use);
    }
    orders_.emplace(value, order);
    if (exposed.empty()) return;
    const WithInsertPoint guard(value->node()->next());
    Value* restored = insertOp(*graph_, "jitquant::restore_layout", {value, order.dims});
    for (const Use& use : exposed) use.user->replaceInput(use.offset, restored);
  }

  GraphPtr graph_;
  std::unordered_set<const Value*> written_;
  std::unordered_set<const Node*> addsLedByResidual_;
  std::unordered_map<const Value*, Order> orders_;
};

}  // namespace

void restoreLayouts(const GraphPtr& graph) {
  LayoutTracker tracker(graph);
  for (Node* node : allNodes(graph)) tracker.visit(node);
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
