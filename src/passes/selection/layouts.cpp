// A value is "displaced" when its strides may differ from those in the float model. For each, the
// graph can compute the order of dimensions that float would have had, from the tensors that entered.
#include "passes/selection/layouts.h"

#include <algorithm>
#include <set>

#include "passes/analysis/writes.h"

namespace jitquant::passes {
namespace {

using Dims = LayoutStep::Result;

struct Order {
  Dims dims;
  bool isMemoryFormat;  // known to be either contiguous or channels-last
};

class LayoutPlanner {
 public:
  LayoutPlanner(const GraphPtr& graph, const std::vector<Pattern>& fused) : written_(writtenTensors(graph)) {
    for (const Pattern& pattern : fused) {
      const OpRecord& record = *pattern.record;
      if (pattern.residual) fusedAdds_.emplace(pattern.residual->user, &pattern);
      for (const Node* node : pattern.table) tableHeads_.emplace(node, pattern.head);
      const bool choosesLayout = record.role == Role::Layer ? record.layout == Layout::MemoryFormat
                                                            : record.layout != Layout::Elementwise;
      if (record.hasKernel() && choosesLayout) onKernels_.insert(pattern.head);
    }
  }

  void visit(Node* node) {
    const OpRecord* record = findRecord(node);
    if (record == nullptr || record->role == Role::Query) return;
    current_ = node;
    if (const auto order = orderOfResult(node, *record)) {
      for (Value* result : resultsOf(node)) displace(result, *order);
    }
  }

  std::vector<LayoutStep> finish() && {
    std::vector<bool> isNeeded(steps_.size());
    for (size_t i = steps_.size(); i-- > 0;) {
      if (!isNeeded[i] && steps_[i].readers.empty()) steps_[i] = {steps_[i].op, nullptr};
      for (const auto& [name, input] : steps_[i].inputs) {
        if (const auto* dims = std::get_if<Dims>(&input)) isNeeded[dims->step] = true;
      }
    }
    return std::move(steps_);
  }

 private:
  Dims append(LayoutStep step) {
    steps_.push_back(std::move(step));
    return {steps_.size() - 1};
  }

  Dims call(Symbol op, std::vector<std::pair<const char*, LayoutStep::Input>> inputs) {
    return append({op, current_, std::move(inputs)});
  }

  Dims constant(std::vector<int64_t> dims) { return append({prim::Constant, current_, {}, std::move(dims)}); }

  // Empty unless the use sees a displaced tensor.
  std::optional<Order> orderOf(const Use& use) const {
    const auto known = orders_.find(usedValue(use));
    if (known == orders_.end() || restored_.contains({use.user, use.offset})) return std::nullopt;
    return known->second;
  }

  Dims dimsOf(const Use& use) {
    const auto known = orderOf(use);
    return known ? known->dims : call(jq::dim_order, {{"x", use}});
  }

  std::optional<Order> orderOfResult(Node* node, const OpRecord& record) {
    // Only its last value will exist, and a table keeps the layout of its input.
    if (const auto table = tableHeads_.find(node); table != tableHeads_.end())
      return orderOf({table->second, 0});
    if (record.layout == Layout::Elementwise) return elementwiseOrder(node);
    if (record.role == Role::Join) return joinedOrder(node);
    const Use input(node, 0);
    const auto known = orderOf(input);
    const bool isOnKernel = onKernels_.contains(node);
    if (!isOnKernel && !known) return std::nullopt;
    switch (record.layout) {
      case Layout::Preserved:
        return known ? *known : Order{dimsOf(input), false};
      case Layout::MemoryFormat:
        return hasChannelsLastWeight(node) ? channelsLastOrder(record) : memoryFormatOrder(input);
      case Layout::RowFormat:
        return Order{call(jq::row_format_order, {{"input", dimsOf(input)}}), false};
      case Layout::Padded:
        return Order{call(jq::pad_order, {{"input", dimsOf(input)}, {"pad", argumentUse(node, "pad")}}),
                     false};
      default:
        return isOnKernel ? std::optional(Order{constant({}), true}) : std::nullopt;
    }
  }

  Order memoryFormatOrder(const Use& input) {
    const auto known = orderOf(input);
    if (known && known->isMemoryFormat) return *known;
    return {call(jq::memory_format_order, {{"input", dimsOf(input)}}), true};
  }

  Order channelsLastOrder(const OpRecord& conv) {
    return {conv.spatialDims == 3 ? constant({-5, -3, -2, -1, -4}) : constant({-4, -2, -1, -3}), true};
  }

  static bool hasChannelsLastWeight(Node* node) {
    const auto weight = hasRole(node, Role::Layer) ? tensorArgument(node, "weight") : std::nullopt;
    return weight && weight->suggest_memory_format() != at::MemoryFormat::Contiguous;
  }

  std::optional<Order> joinedOrder(Node* cat) {
    Node* list = argument(cat, "tensors")->node();
    std::vector<Use> parts;
    parts.reserve(list->inputs().size());
    for (size_t i = 0; i < list->inputs().size(); ++i) parts.emplace_back(list, i);
    const auto isDisplaced = [&](const Use& part) { return orderOf(part).has_value(); };
    if (!onKernels_.contains(cat) && std::ranges::none_of(parts, isDisplaced)) return std::nullopt;
    Dims dims = memoryFormatOrder(parts.front()).dims;
    for (const Use& part : c10::ArrayRef(parts).slice(1)) {
      const Dims other = memoryFormatOrder(part).dims;
      if (other != dims) dims = call(jq::common_order, {{"first", dims}, {"second", other}});
    }
    return Order{dims, true};
  }

  // A fused add writes in the layer's layout, where float would follow the first operand. The layer's own
  // result will not exist, so nothing may ask for its shape.
  std::optional<Order> elementwiseOrder(Node* node) {
    const Use first(node, 0), second(node, node->inputs().size() > 1 && isTensor(node->input(1)) ? 1 : 0);
    const auto firstOrder = orderOf(first), secondOrder = orderOf(second);
    const auto fused = fusedAdds_.find(node);
    const bool isFused = fused != fusedAdds_.end();
    const bool isResidualFirst = isFused && fused->second->residual.value_or(second).offset == 0;
    if (firstOrder) {
      const bool agree = secondOrder && secondOrder->dims == firstOrder->dims;
      const bool mayAsk = !isFused || (isResidualFirst && secondOrder);
      if (agree || constantTensor(usedValue(second)) || !mayAsk) return firstOrder;
      return merged(call(jq::significant_order, {{"x", first}, {"order", firstOrder->dims}}), second);
    }
    if (secondOrder && isFused && !isResidualFirst) {
      // A linear layer's result is contiguous, and is broadcast along the same dimensions as its input.
      const Use rows(fused->second->head, 0);
      return merged(call(jq::significant_order, {{"x", rows}, {"order", constant({})}}), second);
    }
    if (secondOrder) return merged(dimsOf(first), second);
    return isResidualFirst ? std::optional(Order{dimsOf(first), false}) : std::nullopt;
  }

  Order merged(Dims first, const Use& second) {
    return {call(jq::merge_orders, {{"first", first}, {"second", dimsOf(second)}}), false};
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
    return use.user->kind() != aten::view && holdsForAllReaders(use.user, &LayoutPlanner::ignoresLayout);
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
    if (record->isView) return holdsForAllReaders(use.user, &LayoutPlanner::takesAnyLayout);
    return use.offset < (record->layout == Layout::Elementwise ? 2 : 1);
  }

  // All readers of a tensor that is written to must see the same memory.
  void displace(Value* value, const Order& order) {
    const bool isWritten = written_.contains(value);
    const std::vector<Use> exposed =
        c10::filter(value->uses(), [&](const Use& use) { return isWritten || !takesAnyLayout(use); });
    orders_.emplace(value, order);
    if (exposed.empty()) return;
    for (const Use& use : exposed) restored_.emplace(use.user, use.offset);
    append({jq::restore_layout, value->node()->next(), {{"x", value}, {"order", order.dims}}, {}, exposed});
  }

  std::unordered_set<const Value*> written_;
  // Ops whose kernel may write channels-last, whatever it reads.
  std::unordered_set<const Node*> onKernels_;
  std::unordered_map<const Node*, const Pattern*> fusedAdds_;
  // For each node of a table.
  std::unordered_map<const Node*, Node*> tableHeads_;
  std::unordered_map<const Value*, Order> orders_;
  std::set<std::pair<const Node*, size_t>> restored_;
  std::vector<LayoutStep> steps_;
  Node* current_ = nullptr;
};

}  // namespace

std::vector<LayoutStep> planLayouts(const GraphPtr& graph, const std::vector<Pattern>& fused) {
  LayoutPlanner planner(graph, fused);
  for (Node* node : allNodes(graph)) planner.visit(node);
  return std::move(planner).finish();
}

}  // namespace jitquant::passes
