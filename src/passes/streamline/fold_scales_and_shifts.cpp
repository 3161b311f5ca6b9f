#include <algorithm>
#include <map>
#include <ranges>

#include "passes/analysis/batches.h"
#include "passes/analysis/least_ranks.h"
#include "passes/analysis/writes.h"
#include "passes/canonicalize/channel_gains.h"
#include "passes/ir/script.h"
#include "passes/layers/delicate_products.h"
#include "passes/layers/weights.h"
#include "passes/policy/layer.h"
#include "passes/selection/tables.h"
#include "passes/streamline/channel_maps.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {
namespace {

struct ChannelFold {
  Node* layer;
  ChannelMap map;
  int64_t leastRank;  // of the layer's result
  Matrix original, folded;
};

Value* resultOfSteps(const ChannelMap& map) { return map.steps.back().user->output(); }

// The weight of a linear layer may be rounded to fp16, and gains for its inputs are judged by its greatest
// rows. Both would lose the rows that a gain makes far smaller, which matters unless a residual outweighs
// them anyway. A sum may as well be of two small results, so fp16 does not count on that.
bool sparesSmallChannels(const ChannelMap& map, const Settings& settings) {
  constexpr double kLeastGain = 1.0 / 64, kGreatestRatio = 16;
  Node* user = soleUser(resultOfSteps(map));
  if (!settings.isFp16 && user != nullptr && functionalForm(user->kind()) == aten::add &&
      std::ranges::all_of(user->inputs().slice(0, 2),
                          [](const Value* input) { return isTensor(input) && !constantTensor(input); }))
    return true;
  const at::Tensor sizes = map.gains.abs();
  const double least = std::max(kLeastGain, sizes.max().item<double>() / kGreatestRatio);
  return sizes.eq(0).logical_or(sizes.ge(least)).all().item<bool>();
}

// Calibration saw only the input of a table's first op, so the rest cannot be a table without it.
bool breaksTable(Node* layer, const ChannelMap& map) {
  if (schemeOf(layer) != Scheme::Static) return false;
  Node* user = soleUser(resultOfSteps(map));
  const OpRecord* record = user != nullptr ? findRecord(user) : nullptr;
  if (record != nullptr && (record->isStaticActivation() || record->isClamp())) return false;
  Node* last = map.steps.back().user;
  return tableFrom(last, {}).size() > 1 &&
         std::ranges::none_of(resultOfSteps(map)->uses(), [](const Use& use) {
           return use.user->hasAttribute(key::observer(use.offset));
         });
}

std::optional<Matrix> foldedMatrix(Node* layer, const Settings& settings, const Matrix& matrix,
                                   const ChannelMap& map) {
  const bool isUniform = map.gains.eq(map.gains[0]).all().item<bool>();
  const bool isLinear = !isConvolution(layer);
  if (!isUniform && !hasSlicePerChannel(layer)) return std::nullopt;
  if (isLinear && !sparesSmallChannels(map, settings)) return std::nullopt;
  const at::Tensor gains = (isUniform ? map.gains[0] : map.gains).to(at::kFloat);
  const at::Tensor weight = matrix.weight.mul(gains.view(shapeOfGains(layer, matrix.weight.dim())));
  const at::Tensor bias =
      (matrix.bias ? map.shifts.addcmul(*matrix.bias, map.gains) : map.shifts).to(at::kFloat);
  // A division by zero gives infinities, which cannot be rounded.
  const auto isFinite = [](const at::Tensor& tensor) { return tensor.isfinite().all().item<bool>(); };
  if (!isFinite(isLinear ? weight.to(at::kHalf) : weight) || !isFinite(bias)) return std::nullopt;
  return Matrix{weight, bias};
}

// A trace makes a constant of a tensor that is no buffer, even if the model writes to it.
bool readsWrittenConstant(const ChannelMap& map, const std::unordered_set<const Value*>& written) {
  return std::ranges::any_of(map.steps, [&](const Use& step) {
    return std::ranges::any_of(step.user->inputs(), [&](const Value* input) {
      return input != usedValue(step) && written.contains(input);
    });
  });
}

// With as many steps as can be folded.
std::optional<ChannelFold> findFold(Node* layer, const Settings& settings, const LeastRanks& ranks,
                                    const std::unordered_set<const Value*>& written) {
  const Matrix matrix = matricesOf(layer).front();
  const OpRecord& record = *findRecord(layer);
  if (matrix.weight.dim() != record.spatialDims + 2) return std::nullopt;
  const double groups = record.channelAxis == 0 ? 1 : numberArgument(layer, "groups").value_or(1);
  const int64_t channels = matrix.weight.size(record.channelAxis) * static_cast<int64_t>(groups);
  if (channels < 1 || (matrix.bias && matrix.bias->numel() != channels)) return std::nullopt;
  const int64_t leastRank = std::max(ranks[layer->output()], record.spatialDims + 1);
  const std::vector<ChannelMap> maps = channelMapsAfter(layer, channels, leastRank);
  // What makes a layer delicate is read from the ops after it.
  if (maps.empty() || whyDelicate(layer) != nullptr) return std::nullopt;
  for (const ChannelMap& map : std::views::reverse(maps)) {
    if (readsWrittenConstant(map, written) || breaksTable(layer, map)) continue;
    if (const auto folded = foldedMatrix(layer, settings, matrix, map))
      return ChannelFold{layer, map, leastRank, matrix, *folded};
  }
  return std::nullopt;
}

bool areAlike(const ChannelFold& a, const ChannelFold& b) {
  return a.layer->kind() == b.layer->kind() &&
         identityOf(a.original.weight) == identityOf(b.original.weight) &&
         identityOf(a.original.bias) == identityOf(b.original.bias) && a.map.gains.equal(b.map.gains) &&
         a.map.shifts.equal(b.map.shifts);
}

// Whether leading dimensions of 1 in the op's input, which suit `layer`, come out again in its result.
bool passesLeadingDims(Node* node, const Node* layer) {
  if (node->kind() == aten::layer_norm) return true;
  if (node->kind() == layer->kind()) {
    const auto weight = tensorArgument(node, "weight");
    return weight && weight->dim() > 1;
  }
  return findRecord(node) != nullptr && isElementwise(node->kind()) &&
         std::ranges::count_if(node->inputs(), isTensor) == 1;
}

// Adds the dimensions that broadcasting would have added. The branches come as early as they can, so that
// they do not stand between ops that fuse.
void raiseRank(const ChannelFold& fold) {
  static const Script script(R"(
def with_rank(x, like, rank: int):
    return x.unsqueeze(0) if like.dim() < rank else x
)");
  Node* reader = fold.layer;
  while (soleUser(reader->input(0)) == reader && passesLeadingDims(reader->input(0)->node(), fold.layer))
    reader = reader->input(0)->node();
  const WithInsertPoint guard(reader);
  for (int64_t rank = fold.leastRank + 1; rank <= fold.map.rank; ++rank) {
    Value* input = reader->input(0);
    reader->replaceInput(
        0,
        script.insert(*reader->owningGraph(), "with_rank", {input, beforeConvolutions(input), rank}).front());
  }
}

void applyFold(const ChannelFold& fold, const Matrix& folded) {
  Graph& graph = *fold.layer->owningGraph();
  const WithInsertPoint guard(fold.layer);
  setArgument(fold.layer, "weight", graph.insertConstant(folded.weight));
  setArgument(fold.layer, "bias", graph.insertConstant(folded.bias));
  fold.layer->f_(key::unfoldedBiasSize(), sizeOfBias(fold.original.bias));
  for (const Use& step : fold.map.steps) {
    noteFolded(fold.layer, step.user);
    step.user->output()->replaceAllUsesWith(usedValue(step));
    step.user->destroy();
  }
  raiseRank(fold);
}

// How many inputs of the module's ops are constants that start at each address.
std::map<const void*, int64_t> countConstantUses(const Module& module) {
  std::map<const void*, int64_t> uses;
  for (const Node* node : allNodes(module)) {
    const auto tensor = node->kind() == prim::Constant ? constantTensor(node->output()) : std::nullopt;
    if (tensor && tensor->layout() == at::kStrided)
      uses[tensor->const_data_ptr()] += std::ssize(node->output()->uses());
  }
  return uses;
}

}  // namespace

void foldScalesAndShifts(const Module& module, const ObservedLayers& observed) {
  std::vector<ChannelFold> folds;
  for (const GraphPtr& graph : graphsOf(module)) {
    const auto written = writtenTensors(graph);
    const LeastRanks ranks(graph, written);
    for (Node* layer : allNodes(graph)) {
      if (!hasRole(layer, Role::Layer) || !isQuantizedLayer(layer) || obstacle(layer) != nullptr) continue;
      const Settings& settings = observed.at(layer->s(key::layerObserver())).settings;
      // The user's observer may give all channels one scale.
      if (settings.weightObserver != 0) continue;
      if (auto fold = findFold(layer, settings, ranks, written)) folds.push_back(std::move(*fold));
    }
  }
  if (folds.empty()) return;
  const auto uses = countConstantUses(module);
  for (const ChannelFold& fold : folds) {
    const auto isAlike = [&](const ChannelFold& other) { return areAlike(fold, other); };
    // A weight that is also used in another way would be stored twice.
    if (std::ranges::count_if(folds, isAlike) == uses.at(fold.original.weight.const_data_ptr()))
      applyFold(fold, std::ranges::find_if(folds, isAlike)->folded);
  }
  for (const GraphPtr& graph : graphsOf(module)) removeUnusedOps(graph);
}

}  // namespace jitquant::passes
