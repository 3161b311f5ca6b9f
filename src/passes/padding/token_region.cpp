#include "passes/padding/token_region.h"

#include <algorithm>

#include "passes/ir/annotations.h"
#include "passes/padding/token_ops.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// It reads nothing that packing changes.
bool readsOnlyKind(const Use& use) {
  const Symbol op = use.user->kind();
  return op == aten::dim || op == prim::dtype || op == prim::device || op == kIsNested ||
         op == aten::is_floating_point || (isConversion(use.user) && use.offset > 0);
}

// Casts and expansions keep every zero, and need not be copied. Before the region, a source may have changed
// since it was cast.
Value* sourceOfZeros(Value* weights, const Premises& premises) {
  const auto keepsZeros = [](const Node* node) {
    return isConversion(node) || node->kind() == aten::expand || node->kind() == aten::expand_as;
  };
  while (!premises.isFromBefore(weights) && keepsZeros(weights->node())) weights = weights->node()->input(0);
  return weights;
}

bool isHeads(const TokenShape& shape) {
  return shape.size() == 4 && shape[0] == kBatchSize && shape[2] == kTokenCount;
}

// Each step gives false if the node may read a token that is not kept.
class RegionGrower {
 public:
  RegionGrower(TokenRegion& region, const std::unordered_set<const Value*>& hiddenStrides)
      : region_(region), premises_(region.premises), hiddenStrides_(hiddenStrides) {}

  bool grow() {
    Node* end = premises_.first()->owningBlock()->return_node();
    for (Node* node = premises_.first(); node != end; node = node->next()) {
      if (!isInvolved(node)) continue;
      region_.last = node;
      if (!visit(node)) return false;
    }
    if (!isInvolved(end)) return true;
    region_.last = end->prev();
    return false;
  }

 private:
  const TokenShape* shapeOf(const Value* value) const { return premises_.packedShape(value); }
  bool isPacked(const Value* value) const { return shapeOf(value) != nullptr; }
  bool readsInput(const Node* node) const {
    return node->kind() == aten::linear && node->input(0) == premises_.input();
  }

  bool isInvolved(Node* node) const {
    return readsInput(node) ||
           std::ranges::any_of(node->inputs(), [&](const Value* input) { return isPacked(input); }) ||
           std::ranges::any_of(node->blocks(), [&](Block* block) {
             return isInvolved(block->return_node()) ||
                    std::any_of(block->nodes().begin(), block->nodes().end(),
                                [&](Node* inner) { return isInvolved(inner); });
           });
  }

  // Notes the uses of packed values that read no element, and gives the others.
  std::vector<Use> takeQueries(Node* node) {
    std::vector<Use> others;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      const Use use{node, i};
      if (!isPacked(usedValue(use)) || readsOnlyKind(use) || takeSizes(node)) continue;
      if (readsOnlyShape(use) && hasTokenDims(*shapeOf(usedValue(use)))) {
        region_.exits.push_back({use, *shapeOf(usedValue(use))});
      } else {
        others.push_back(use);
      }
    }
    return others;
  }

  bool takeSizes(Node* node) {
    if (node->kind() != aten::size) return false;
    Node* user = soleUser(node->output());
    const auto sizes =
        user != nullptr && user->kind() == prim::ListUnpack ? user->outputs() : node->outputs();
    if (!std::ranges::all_of(sizes, [&](Value* size) { return premises_.valueOf(size).has_value(); }))
      return false;
    region_.sizes.insert(region_.sizes.end(), sizes.begin(), sizes.end());
    return true;
  }

  bool visit(Node* node) {
    if (node->kind() == prim::If && premises_.takenBlock(node) == nullptr) assumeMaskedBranch(node);
    if (Block* block = premises_.takenBlock(node)) return visitTakenBlock(block);
    if (!node->blocks().empty()) return hasOnlyQueries(node);
    const std::vector<Use> uses = takeQueries(node);
    if (readsInput(node)) {
      region_.entries.push_back({{node, 0}, premises_.inputShape()});
      return uses.empty() && takeOp(node, premises_.inputShape());
    }
    if (uses.empty()) return true;
    if (node->kind() == jq::attention) return takeAttention(node, uses);
    if (node->kind() == prim::ListConstruct) return takeJoin(node, uses);
    if (uses.size() == 1 && (takeSliceExit(uses.front()) || takeWeightedExit(uses.front()))) return true;
    if (isPointwise(node)) return takePointwise(node, uses);
    return uses.size() == 1 && uses.front().offset == 0 && takeOp(node, *shapeOf(node->input(0)));
  }

  // Tokens can be skipped only in the calls that take the branch with a mask.
  void assumeMaskedBranch(Node* branch) {
    const auto isMasked = [&](size_t index) {
      return std::ranges::any_of(allNodes(branch->blocks()[index]), isMaskedAttention);
    };
    if (isMasked(0) != isMasked(1)) premises_.assume(branch->input(), {isMasked(0) ? 1 : 0});
  }

  bool visitTakenBlock(Block* block) {
    for (Node* node : block->nodes()) {
      if (isInvolved(node) && !visit(node)) return false;
    }
    for (Value* output : block->owningNode()->outputs()) {
      const TokenShape* shape = shapeOf(block->outputs()[output->offset()]);
      if (shape != nullptr) premises_.setPacked(output, *shape);
    }
    return true;
  }

  bool hasOnlyQueries(Node* node) {
    return takeQueries(node).empty() && std::ranges::all_of(node->blocks(), [&](Block* block) {
             return hasOnlyQueries(block->return_node()) &&
                    std::all_of(block->nodes().begin(), block->nodes().end(),
                                [&](Node* inner) { return hasOnlyQueries(inner); });
           });
  }

  // ---- ops on packed tokens

  bool takeOp(Node* node, const TokenShape& input) {
    const auto shape = staysFloat(node) ? std::nullopt : shapeOfResults(node, input, premises_);
    if (!shape) return false;
    const std::vector<Value*> results = isTensor(node->output()) ? node->outputs().vec() : resultsOf(node);
    for (const Value* result : results) premises_.setPacked(result, *shape);
    if (node->kind() == aten::reshape || node->kind() == aten::view) region_.reshapes.push_back(node);
    return !results.empty();
  }

  bool takePointwise(Node* node, const std::vector<Use>& uses) {
    std::optional<TokenShape> shape = *shapeOf(usedValue(uses.front()));
    for (const Use& use : uses) shape = shape ? broadcastShape(*shape, *shapeOf(usedValue(use))) : shape;
    if (!shape || staysFloat(node)) return false;
    std::vector<Use> operands;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      const Value* input = node->input(i);
      if (input->type()->kind() == c10::TypeKind::OptionalType) return false;
      if (!isTensor(input) || isPacked(input)) continue;
      const auto constant = constantTensor(input);
      const auto asSize = [](int64_t size) { return Size{size}; };
      if (auto widened =
              constant ? broadcastShape(*shape, c10::fmap(constant->sizes(), asSize)) : std::nullopt) {
        shape = std::move(widened);
      } else {
        operands.emplace_back(node, i);
      }
    }
    for (const Use& use : operands) {
      if (!hasTokenDims(*shape) || !premises_.canHoist(usedValue(use))) return false;
      region_.entries.push_back({use, *shape});
    }
    premises_.setPacked(node->output(), *shape);
    return true;
  }

  // A list that is joined along the features.
  bool takeJoin(Node* list, const std::vector<Use>& uses) {
    Node* join = soleUser(list->output());
    if (join == nullptr || join->kind() != aten::cat || uses.size() != list->inputs().size()) return false;
    TokenShape shape = *shapeOf(list->input(0));
    const auto dim = dimArgument(join, "dim", shape, premises_);
    if (!dim || !shape[*dim].isFixed()) return false;
    for (const Value* input : list->inputs().slice(1)) {
      TokenShape part = *shapeOf(input);
      if (part.size() != shape.size() || !part[*dim].isFixed()) return false;
      part[*dim].factor = shape[*dim].factor += part[*dim].factor;
      if (part != shape) return false;
    }
    premises_.setPacked(join->output(), shape);
    return true;
  }

  bool takeAttention(Node* node, const std::vector<Use>& uses) {
    Value* mask = argument(node, "mask");
    const auto isOperand = [&](const Use& use) {
      return !isArgument(use, "mask") && isHeads(*shapeOf(usedValue(use)));
    };
    if (premises_.resolve(mask)->mustBeNone() || !isOmitted(node, "kept") || !premises_.canHoist(mask) ||
        premises_.fixedValueOf(argument(node, "is_causal")) != 0 || !std::ranges::all_of(uses, isOperand))
      return false;
    const TokenShape *query = shapeOf(argument(node, "query")), *key = shapeOf(argument(node, "key")),
                     *value = shapeOf(argument(node, "value"));
    if (key == nullptr || value == nullptr || (*key)[1] != (*value)[1]) return false;
    if (query == nullptr) {
      region_.outerAttentions.push_back(node);
      return true;
    }
    if (*query != *key) return false;
    region_.attentions.push_back(node);
    premises_.setPacked(node->output(), *value);
    return true;
  }

  // ---- readers of some tokens

  // Unpacking gives strides of its own.
  bool takeExit(const Use& use) {
    Value* value = usedValue(use);
    const OpRecord* source = findRecord(premises_.resolve(value)->node());
    const bool isContiguous = source != nullptr && source->layout == Layout::Contiguous &&
                              shapeOf(value)->size() == 3 && shapeOf(value)->back().isFixed();
    if (!hasTokenDims(*shapeOf(value)) || !(isContiguous || hiddenStrides_.contains(value))) return false;
    region_.exits.push_back({use, *shapeOf(value)});
    return true;
  }

  bool takeSliceExit(const Use& use) {
    Node* node = use.user;
    if ((node->kind() != aten::select && node->kind() != aten::slice) || findRecord(node) == nullptr ||
        isWholeSlice(node))
      return false;
    const TokenShape& shape = *shapeOf(usedValue(use));
    const auto dim = dimArgument(node, "dim", shape, premises_);
    const auto bounds = boundsOfSlice(node, premises_);
    if (!dim || shape[*dim] != kTokenCount || !bounds || !takeExit(use)) return false;
    if (bounds->first >= 0 && bounds->second >= 0 && hiddenStrides_.contains(node->output()))
      region_.exits.back().limit = bounds->second;
    region_.slices.insert(region_.slices.end(), {bounds->first, bounds->second});
    return true;
  }

  std::optional<TokenRegion::Weights> weightsOf(const Use& use) const {
    Node* node = use.user;
    const TokenShape& shape = *shapeOf(usedValue(use));
    if (shape.size() != 3 || !shape.back().isFixed()) return std::nullopt;
    if (node->kind() == aten::_nested_tensor_from_mask && use.offset == 0 && shape[0] == kBatchSize)
      return {{node->input(1), {kBatchSize, kTokenCount}}};
    // A product that the layers go on with is better packed.
    const auto goesOn = [](const Use& next) {
      return isPointwise(next.user) || next.user->kind() == aten::linear ||
             next.user->kind() == aten::layer_norm;
    };
    if (!isPointwise(node) || std::ranges::any_of(node->output()->uses(), goesOn)) return std::nullopt;
    if (node->kind() == aten::mul) return {{sourceOfZeros(node->input(1 - use.offset), premises_), shape}};
    if (node->kind() == aten::masked_fill && use.offset == 0) return {{node->input(1), shape, true}};
    if (node->kind() == aten::where && use.offset > 0) return {{node->input(0), shape, use.offset == 2}};
    return std::nullopt;
  }

  bool takeWeightedExit(const Use& use) {
    const auto weights = weightsOf(use);
    if (!weights || !isTensor(weights->tensor) || constantTensor(weights->tensor) ||
        !premises_.canHoist(weights->tensor) || !takeExit(use))
      return false;
    region_.weights.push_back(*weights);
    return true;
  }

  TokenRegion& region_;
  Premises& premises_;
  const std::unordered_set<const Value*>& hiddenStrides_;
};

}  // namespace

bool isMaskedAttention(const Node* node) { return node->kind() == jq::attention && !isOmitted(node, "mask"); }

TokenRegion growTokenRegion(Premises premises, const std::unordered_set<const Value*>& hiddenStrides) {
  TokenRegion region{std::move(premises)};
  region.isSealed = RegionGrower(region, hiddenStrides).grow();
  return region;
}

}  // namespace jitquant::passes
