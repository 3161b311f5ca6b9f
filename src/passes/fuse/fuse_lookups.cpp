#include "passes/analysis/writes.h"
#include "passes/fuse/passes.h"
#include "passes/ir/script.h"
#include "passes/quantize/passes.h"

namespace jitquant::passes {
namespace {

// A bag over a linear layer's weight reads the rows first, and then sums them by their places. One more
// row at the end stands for the padding.
constexpr const char* kBagSource = R"(
def by_place(indices, padding: Optional[int], rows: int):
    count = indices.numel()
    places = torch.arange(count, dtype=indices.dtype).view(indices.size())
    skipped: Optional[int] = None
    if padding is not None:
        places = places.masked_fill(indices == padding % rows, count)
        skipped = count
    return torch.constant_pad_nd(indices.flatten(), [0, 1]), places, skipped
)";

Value* insertRowsOfLinear(Node* lookup, Value* packed, Value* indices) {
  Graph& graph = *lookup->owningGraph();
  Arguments arguments{{"weight", packed}, {"indices", indices}};
  if (formatOf(lookup) == Format::Fp16) return insertCall(graph, jq::embedding_fp16, arguments)->output();
  const RowRounding rounding = rowRoundingOf(lookup);
  Value* rows = insertCall(graph, jq::embedding_tied, arguments.add({{"rotate", rounding.rotate}}))->output();
  return rounding.gain ? insertAten(graph, aten::mul, {rows, IValue(rounding.gain)}) : rows;
}

Value* insertBagOfLinear(Node* bag, Value* packed) {
  static const Script script(kBagSource);
  Graph& graph = *bag->owningGraph();
  const NamedValue padding =
      hasArgument(bag, "padding_idx") ? NamedValue(argument(bag, "padding_idx")) : NamedValue(IValue());
  const int64_t rows = tensorArgument(bag, "weight").value_or(at::Tensor()).size(0);
  const auto parts = script.insert(graph, "by_place", {argument(bag, "indices"), padding, rows});
  Arguments arguments{{"weight", insertRowsOfLinear(bag, packed, parts[0])},
                      {"indices", parts[1]},
                      {"padding_idx", parts[2]}};
  arguments.take(
      bag, {"offsets", "scale_grad_by_freq", "mode", "sparse", "per_sample_weights", "include_last_offset"});
  return insertCall(graph, aten::embedding_bag, arguments)->output(0);
}

Value* insertFusedLookup(Node* lookup) {
  Value* packed = insertPackedWeights(lookup).front();
  if (formatOf(lookup) == Format::TableRows) {
    const Symbol kernel = findRecord(lookup)->kernel;
    return insertCall(*lookup->owningGraph(), kernel,
                      Arguments{{"weight", packed}}.takeShared(lookup, kernel))
        ->output();
  }
  return lookup->kind() == aten::embedding_bag
             ? insertBagOfLinear(lookup, packed)
             : insertRowsOfLinear(lookup, packed, argument(lookup, "indices"));
}

}  // namespace

void fuseLookups(const GraphPtr& graph) {
  for (Node* node : allNodes(graph)) {
    if (!hasRole(node, Role::Lookup) || schemeOf(node) == Scheme::Float) continue;
    const WithInsertPoint guard(node);
    node->output(0)->replaceAllUsesWith(insertFusedLookup(node));
  }
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
