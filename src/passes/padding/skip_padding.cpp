// A packed batch is one long sample, so the model's own ops and views run on it as they are. Only attention
// must know where the samples start, and sizes must be converted. While `kept` is None, all that is inserted
// here changes nothing, so one graph serves both kinds of call.
#include <algorithm>
#include <map>

#include "passes/analysis/hidden_strides.h"
#include "passes/analysis/writes.h"
#include "passes/ir/annotations.h"
#include "passes/ir/calls.h"
#include "passes/ir/script.h"
#include "passes/padding/passes.h"
#include "passes/padding/token_search.h"

namespace jitquant::passes {
namespace {

// By how much packing lowers the number of samples, that of tokens, and their product.
constexpr const char* kShrinkageSource = R"(
def shrinkage(kept: Optional[Tensor]):
    batch, tokens, rows = 0, 0, 0
    if kept is not None:
        count = int(kept.sum())
        batch, tokens, rows = kept.size(0) - 1, kept.size(1) - count, kept.numel() - count
    return batch, tokens, rows
)";

class TokenPacker {
 public:
  explicit TokenPacker(TokenRegion& region)
      : region_(region),
        premises_(region.premises),
        graph_(*premises_.first()->owningGraph()),
        kept_(insertTokenSearch(region)) {
    static const Script script(kShrinkageSource);
    const WithInsertPoint guard(premises_.first());
    shrinkage_ = script.insert(graph_, "shrinkage", {kept_});
  }

  void apply() {
    for (Node* attention : region_.attentions) setArgument(attention, "kept", kept_);
    for (Node* attention : region_.outerAttentions) {
      const WithInsertPoint guard(attention);
      setArgument(attention, "kept", kept_);
      setArgument(attention, "is_query_packed", graph_.insertConstant(false));
    }
    for (const auto& entry : region_.entries) convert(entry, jq::pack_tokens);
    for (const auto& exit : region_.exits) convert(exit, jq::unpack_tokens);
    for (Node* reshape : region_.reshapes) packShape(reshape);
    for (Value* size : region_.sizes) restoreSize(size);
  }

 private:
  void convert(const TokenRegion::Crossing& crossing, Symbol op) {
    const auto& [use, shape, limit] = crossing;
    const int64_t batchDim = dimOf(shape, kBatchSize).value_or(0),
                  tokenDim = dimOf(shape, kTokenCount).value_or(0);
    Value*& converted = converted_[{usedValue(use), batchDim, tokenDim, limit}];
    if (converted == nullptr || !use.user->isDominatedBy(converted->node())) {
      const WithInsertPoint guard(use.user);
      Arguments arguments{
          {"x", usedValue(use)}, {"kept", kept_}, {"batch_dim", batchDim}, {"token_dim", tokenDim}};
      if (limit) arguments.add({{"limit", *limit}});
      converted = insertCall(graph_, op, arguments)->output();
    }
    use.user->replaceInput(use.offset, converted);
  }

  // `op` adds or subtracts.
  Value* resized(Symbol op, Value* value, Size size) {
    if (size.isFixed()) return value;
    Value* shrinkage = shrinkage_[size.hasTokens ? (size.hasBatch ? 2 : 1) : 0];
    if (size.factor != 1) shrinkage = insertAten(graph_, aten::mul, {shrinkage, size.factor});
    return insertAten(graph_, op, {value, shrinkage});
  }

  // Packed operands may have other strides, so a view must be free to copy.
  void packShape(Node* reshape) {
    const WithInsertPoint guard(reshape);
    Value* list = reshape->input(1);
    if (list->node()->kind() == prim::ListConstruct) {
      const TokenShape& shape = *premises_.packedShape(reshape->output());
      std::vector<Value*> sizes = list->node()->inputs().vec();
      for (size_t i = 0; i < sizes.size(); ++i) {
        if (premises_.fixedValueOf(sizes[i]) != -1) sizes[i] = resized(aten::sub, sizes[i], shape[i]);
      }
      list = insertList(graph_, sizes);
    }
    Node* packed = insertAten(graph_, aten::reshape, {reshape->input(0), list})->node();
    packed->copyAttributes(*reshape)->setSourceRange(reshape->sourceRange());
    reshape->replaceAllUsesWith(packed);
  }

  void restoreSize(Value* size) {
    const WithInsertPoint guard(size->node()->next());
    const torch::jit::use_list uses = size->uses();
    Value* padded = resized(aten::add, size, premises_.valueOf(size).value_or(Size{}));
    for (const Use& use : uses) use.user->replaceInput(use.offset, padded);
  }

  TokenRegion& region_;
  Premises& premises_;
  Graph& graph_;
  Value* kept_;
  std::vector<Value*> shrinkage_;
  std::map<std::tuple<Value*, int64_t, int64_t, std::optional<int64_t>>, Value*> converted_;
};

class PaddingSkipper {
 public:
  explicit PaddingSkipper(const GraphPtr& graph)
      : facts_(graph), hiddenStrides_(tensorsWithHiddenStrides(graph)), written_(writtenTensors(graph)) {}

  // Gives the last node that it has dealt with.
  Node* tryFrom(Node* layer) {
    const auto weight = tensorArgument(layer, "weight");
    if (!weight || weight->dim() != 2) return layer;
    Node* furthest = layer;
    for (const bool isNested : {false, true}) {
      for (const bool tokensFirst : {false, true}) {
        TokenRegion region =
            growTokenRegion({layer, weight->size(1), {tokensFirst, isNested}, facts_}, hiddenStrides_);
        if (region.isSealed && !region.attentions.empty() && !hasWrites(region)) {
          Node* after = region.last->next();
          TokenPacker(region).apply();
          return after->prev();
        }
        if (region.last->isAfter(furthest)) furthest = region.last;
      }
    }
    return furthest;
  }

 private:
  bool hasWrites(const TokenRegion& region) const {
    return mayWriteBetween(region.premises.first(), region.last->next()) ||
           std::ranges::any_of(region.exits,
                               [&](const auto& exit) { return written_.contains(usedValue(exit.use)); });
  }

  Facts facts_;
  std::unordered_set<const Value*> hiddenStrides_, written_;
};

void skipPaddingIn(Block* block, PaddingSkipper& skipper) {
  for (Node* node = block->nodes().front(); node != block->return_node(); node = node->next()) {
    if (node->kind() == aten::linear) node = skipper.tryFrom(node);
    for (Block* inner : node->blocks()) skipPaddingIn(inner, skipper);
  }
}

}  // namespace

void skipPadding(const GraphPtr& graph) {
  const std::vector<Node*> nodes = allNodes(graph);
  const auto isStaticLinear = [](const Node* node) {
    return node->kind() == aten::linear && schemeOf(node) == Scheme::Static;
  };
  const auto refits = [](const Node* node) { return refitOf(node).has_value(); };
  // Where scales are a first guess, static operators judge each sample, and a packed batch looks like one.
  if (std::ranges::none_of(nodes, isMaskedAttention) ||
      (std::ranges::any_of(nodes, isStaticLinear) && std::ranges::any_of(nodes, refits)))
    return;
  PaddingSkipper skipper(graph);
  skipPaddingIn(graph->block(), skipper);
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
