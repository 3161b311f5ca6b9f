#include "passes/streamline/channel_maps.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>

#include "passes/analysis/batches.h"
#include "passes/ir/annotations.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// Where a tensor has the layer's channels, and how many dimensions it may have.
struct ChannelPlace {
  int64_t dim;  // negative, since broadcasting counts from the last
  int64_t leastRank, greatestRank;
};

// Of the result of a permute or a transpose.
std::optional<ChannelPlace> placeAfter(Node* node, ChannelPlace place) {
  if (node->kind() == aten::permute) {
    const auto dims = torch::jit::constant_as<c10::List<int64_t>>(argument(node, "dims"));
    if (!dims) return std::nullopt;
    const int64_t rank = std::ssize(*dims);
    for (int64_t i = 0; i < rank; ++i) {
      if (dims->get(i) == place.dim || dims->get(i) == place.dim + rank) return {{i - rank, rank, rank}};
    }
  } else if (node->kind() == aten::transpose) {
    int64_t dims[2];
    for (const size_t i : {0, 1}) {
      const auto dim = torch::jit::constant_as<int64_t>(node->input(i + 1));
      if (!dim || (*dim >= 0 && place.leastRank != place.greatestRank)) return std::nullopt;
      dims[i] = *dim >= 0 ? *dim - place.leastRank : *dim;
    }
    place.leastRank = std::max({place.leastRank, -dims[0], -dims[1]});
    if (std::ranges::count(dims, place.dim) > 0) place.dim = dims[0] + dims[1] - place.dim;
    return place;
  }
  return std::nullopt;
}

// A constant that leaves float32 as it is, and differs by channel at most. It keeps its shape.
std::optional<at::Tensor> channelConstant(const Value* value, int64_t channels, ChannelPlace place) {
  if (const auto number = constantScalar(value)) return at::scalar_tensor(*number, at::kDouble);
  const auto tensor = constantTensor(value);
  if (!tensor || tensor->layout() != at::kStrided || tensor->dim() > place.greatestRank ||
      c10::promoteTypes(tensor->scalar_type(), at::kFloat) != at::kFloat)
    return std::nullopt;
  const bool isPerChannel =
      tensor->numel() == channels && tensor->dim() >= -place.dim && tensor->size(place.dim) == channels;
  return tensor->numel() == 1 || isPerChannel ? std::optional(tensor->to(at::kDouble)) : std::nullopt;
}

// Empty unless the use is one more step.
std::optional<ChannelMap> extended(ChannelMap map, const Use& use, ChannelPlace place) {
  Node* node = use.user;
  const Symbol op = functionalForm(node->kind());
  const bool isSum = op == aten::add || op == aten::sub || op == aten::rsub;
  if (!isSum && op != aten::mul && op != aten::neg && (op != aten::div || use.offset != 0))
    return std::nullopt;
  if (node->maybeSchema() == nullptr || hasArgument(node, "out") || use.offset > 1 || staysFloat(node))
    return std::nullopt;
  if (hasArgument(node, "rounding_mode") && !isOmitted(node, "rounding_mode")) return std::nullopt;
  const auto constant = op == aten::neg
                            ? at::scalar_tensor(-1, at::kDouble)
                            : channelConstant(node->input(1 - use.offset), map.gains.numel(), place);
  const auto alpha = hasArgument(node, "alpha") ? numberArgument(node, "alpha") : 1.0;
  if (!constant || !alpha) return std::nullopt;

  const at::Tensor operand = constant->flatten();
  if (isSum) {
    // `alpha` and the sign go to the second operand, or to the first of an rsub.
    const double factor = op == aten::add ? *alpha : -*alpha;
    const bool scalesLayer = (use.offset == 1) != (op == aten::rsub);
    if (scalesLayer) map.gains = map.gains.mul(factor);
    map.shifts = scalesLayer ? operand.add(map.shifts, factor) : map.shifts.add(operand, factor);
  } else {
    const at::Tensor factors = op == aten::div ? operand.reciprocal() : operand;
    map.gains = map.gains.mul(factors);
    map.shifts = map.shifts.mul(factors);
  }
  map.steps.push_back(use);
  if (constant->dim() > place.leastRank) map.rank = std::max(map.rank, constant->dim());
  return map;
}

}  // namespace

std::vector<ChannelMap> channelMapsAfter(Node* layer, int64_t channels, int64_t leastRank) {
  ChannelPlace place{-findRecord(layer)->spatialDims - 1, leastRank,
                     isConvolution(layer) ? rankOfBatch(layer) : INT64_MAX};
  std::vector<ChannelMap> maps{{at::ones({channels}, at::kDouble), at::zeros({channels}, at::kDouble)}};
  for (Value* value = layer->output(); Node* user = soleUser(value); value = user->output()) {
    if (auto longer = extended(maps.back(), value->uses().front(), place)) {
      maps.push_back(std::move(*longer));
    } else if (const auto moved = placeAfter(user, place)) {
      place = *moved;
    } else {
      break;
    }
  }
  maps.erase(maps.begin());
  return maps;
}

}  // namespace jitquant::passes
