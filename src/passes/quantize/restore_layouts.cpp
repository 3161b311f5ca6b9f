// A value is "displaced" when its strides may differ from those in the float model. For each, the
// graph computes the order of dimensions that float would have had, from the tensors that entered.
// Orders that nothing needs are dead code. See ops/float_layout.cpp for their form.
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>

#include "passes/selection/int8_values.h"
#include "passes/passes.h"
#include "passes/analysis/written_tensors.h"

namespace jitquant::passes {
namespace {

struct Order {
  Value* dims;
  bool isMemoryFormat;  // known to be either contiguous or channels-last
};

class LayoutTracker {
 public:
  explicit LayoutTracker(const GraphPtr& graph) : graph_(graph), written_(writtenTensors(graph)) {
    const std::vector<Pattern> patterns = matchPatterns(graph);
    const auto int8Values = findInt8Values(patterns);
    for (const Pattern& pattern : patterns) {
      if (pattern.residual) fusedAdds_.emplace(pattern.residual->user, pattern.residual->offset == 0);
      if (pattern.record->kernel == nullptr || pattern.record->layout == Layout::Elementwise) continue;
      const bool choosesLayout = pattern.record->role == Role::Layer
                                     ? pattern.record->layout == Layout::MemoryFormat
                                     : int8Values.contains(pattern.output) ||
                                           int8Values.contains(pattern.head->input(0)) ||
                                           pattern.followsStaticLayer;
      if (choosesLayout) onKernels_.insert(pattern.head);
    }
  }

  void visit(Node* node) {
    const OpRecord* record = findRecord(node);
    if (record == nullptr || record->role == Role::Query) return;
    const WithInsertPoint guard(node);
    if (const auto order = orderOfResult(node, *record)) {
      for (Value* result : resultsOf(node)) displace(result, *order);
    }
  }

 private:
  std::optional<Order> orderOfResult(Node* node, const OpRecord& record) {
    if (record.layout == Layout::Elementwise) return elementwiseOrder(node);
    if (record.role == Role::Join) return joinedOrder(node);
    Value* input = node->input(0);
    const bool isOnKernel = onKernels_.contains(node);
    if (!isOnKernel && !orders_.contains(input)) return std::nullopt;
    switch (record.layout) {
      case Layout::Preserved:
        return orders_.contains(input) ? orders_.at(input) : Order{dimsOf(input), false};
      case Layout::MemoryFormat:
        return hasChannelsLastWeight(node) ? channelsLastOrder(node) : memoryFormatOrder(input);
      case Layout::RowFormat:
        return Order{insertOp(*graph_, "jitquant::row_format_order", {dimsOf(input)}), false};
      case Layout::Padded:
        return Order{insertOp(*graph_, "jitquant::pad_order", {dimsOf(input), node->input(1)}), false};
      default:
        return isOnKernel ? std::optional(Order{graph_->insertConstant(std::vector<int64_t>()), true})
                          : std::nullopt;
    }
  }

  Order memoryFormatOrder(Value* input) {
    const auto known = orders_.find(input);
    if (known != orders_.end() && known->second.isMemoryFormat) return known->second;
    return {insertOp(*graph_, "jitquant::memory_format_order", {dimsOf(input)}), true};
  }

  Order channelsLastOrder(Node* conv) {
    const bool is3d = conv->kind() == aten::conv3d || conv->kind() == aten::conv_transpose3d;
    const std::vector<int64_t> dims =
        is3d ? std::vector<int64_t>{-5, -3, -2, -1, -4} : std::vector<int64_t>{-4, -2, -1, -3};
    return {graph_->insertConstant(dims), true};
  }

  static bool hasChannelsLastWeight(Node* node) {
    if (!hasRole(node, Role::Layer)) return false;
    const auto floatWeight = constantTensor(node->input(1));
    return floatWeight ? floatWeight->suggest_memory_format() != at::MemoryFormat::Contiguous
                       : node->hasAttribute(key::channelsLast());
  }

  std::optional<Order> joinedOrder(Node* cat) {
    const auto parts = cat->input(0)->node()->inputs();
    const auto isDisplaced = [&](const Value* part) { return orders_.contains(part); };
    if (!onKernels_.contains(cat) && std::ranges::none_of(parts, isDisplaced)) return std::nullopt;
    Value* dims = memoryFormatOrder(parts.front()).dims;
    for (Value* part : parts.slice(1)) {
      Value* other = memoryFormatOrder(part).dims;
      if (other != dims) dims = insertOp(*graph_, "jitquant::common_order", {dims, other});
    }
    return Order{dims, true};
  }

  std::optional<Order> elementwiseOrder(Node* node) {
    Value* first = node->input(0);
    Value* second = node->inputs().size() > 1 && isTensor(node->input(1)) ? node->input(1) : first;
    // A fused add writes in the layer's layout, where float would follow the first operand. Reading
    // the shape of the layer's result would undo the fusion.
    const auto fused = fusedAdds_.find(node);
    if (orders_.contains(first)) {
      const Order order = orders_.at(first);
      const bool agree = orders_.contains(second) && orders_.at(second).dims == order.dims;
      const bool mayAsk = fused == fusedAdds_.end() || (fused->second && orders_.contains(second));
      if (agree || constantTensor(second) || !mayAsk) return order;
      return merged(insertOp(*graph_, "jitquant::significant_order", {first, order.dims}), dimsOf(second));
    }
    if (orders_.contains(second)) return merged(dimsOf(first), dimsOf(second));
    if (fused != fusedAdds_.end() && fused->second) return Order{dimsOf(first), false};
    return std::nullopt;
  }

  Order merged(Value* first, Value* second) {
    return {insertOp(*graph_, "jitquant::merge_orders", {first, second}), false};
  }

  Value* dimsOf(Value* tensor) {
    const auto known = orders_.find(tensor);
    return known != orders_.end() ? known->second.dims : insertOp(*graph_, "jitquant::dim_order", {tensor});
  }

  template <class Test>
  bool holdsForAllReaders(Node* view, Test test) const {
    const std::vector<Value*> results = resultsOf(view);
    return !results.empty() && std::ranges::all_of(results, [&](const Value* result) {
      return !written_.contains(result) &&
             std::ranges::all_of(result->uses(), [&](const Use& use) { return (this->*test)(use); });
    });
  }

  // No stride of this use reaches anything, even through further views.
  bool ignoresLayout(const Use& use) const {
    if (readsOnlyShape(use)) return true;
    const OpRecord* record = findRecord(use.user);
    if (record == nullptr || use.offset != 0) return false;
    if (!record->isView) return record->layout == Layout::Contiguous;
    return use.user->kind() != aten::view && holdsForAllReaders(use.user, &LayoutTracker::ignoresLayout);
  }

  bool takesAnyLayout(const Use& use) const {
    if (use.user->kind() == prim::ListConstruct) {
      Node* reader = soleUser(use.user->output());
      return reader != nullptr && hasRole(reader, Role::Join);
    }
    if (ignoresLayout(use)) return true;
    const OpRecord* record = findRecord(use.user);
    if (record == nullptr || record->layout == Layout::Strided) return false;
    // The gaps in a slice cannot be restored later.
    if (record->isView) return holdsForAllReaders(use.user, &LayoutTracker::takesAnyLayout);
    return use.offset < (record->layout == Layout::Elementwise ? 2 : 1);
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
  // Ops whose kernel may write channels-last, whatever it reads.
  std::unordered_set<const Node*> onKernels_;
  // With whether the residual is the first operand.
  std::unordered_map<const Node*, bool> fusedAdds_;
  std::unordered_map<const Value*, Order> orders_;
};

}  // namespace

void restoreLayouts(const GraphPtr& graph) {
  LayoutTracker tracker(graph);
  for (Node* node : allNodes(graph)) tracker.visit(node);
  torch::jit::EliminateDeadCode(graph);
}

}  // namespace jitquant::passes
