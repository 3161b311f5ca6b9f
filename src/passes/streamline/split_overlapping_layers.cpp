// Scripted attention multiplies by its whole input projection in one branch, and by pieces in another.
#include <map>
#include <set>

#include "passes/streamline/passes.h"
#include "passes/streamline/stored_linears.h"

namespace jitquant::passes {
namespace {

// Equal for blocks of rows of one contiguous matrix.
using MatrixKey = std::tuple<const void*, int64_t, int64_t>;

MatrixKey keyOf(const at::Tensor& weight) {
  return {weight.storage().data(), weight.size(1), weight.storage_offset() % weight.size(1)};
}

int64_t firstRow(const at::Tensor& weight) { return weight.storage_offset() / weight.size(1); }

void split(const StoredLinear& layer, const std::set<int64_t>& boundaries) {
  const int64_t first = firstRow(layer.weight), end = first + layer.weight.size(0);
  if (*boundaries.upper_bound(first) == end) return;
  Graph& graph = *layer.node->owningGraph();
  const WithInsertPoint guard(layer.node->next());
  std::vector<Value*> pieces;
  for (auto row = boundaries.find(first); *row != end; ++row) {
    const auto rowsOf = [&](const at::Tensor& whole) {
      return whole.slice(0, *row - first, *std::next(row) - first);
    };
    const Matrix piece{rowsOf(layer.weight), layer.bias ? std::optional(rowsOf(*layer.bias)) : std::nullopt};
    pieces.push_back(insertLinearLike(layer.node, piece)->output());
  }
  layer.node->output()->replaceAllUsesWith(insertAten(graph, aten::cat, {insertList(graph, pieces), -1}));
  layer.node->destroy();
}

}  // namespace

void splitOverlappingLayers(const Module& module) {
  std::vector<StoredLinear> layers = storedLinears(module);
  std::erase_if(layers, [](const StoredLinear& layer) { return !layer.weight.is_contiguous(); });
  std::map<MatrixKey, std::set<int64_t>> boundaries;
  for (const StoredLinear& layer : layers) {
    boundaries[keyOf(layer.weight)].insert(
        {firstRow(layer.weight), firstRow(layer.weight) + layer.weight.size(0)});
  }
  for (const StoredLinear& layer : layers) split(layer, boundaries[keyOf(layer.weight)]);
}

}  // namespace jitquant::passes
