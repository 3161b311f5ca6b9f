#include "passes/layers/delicate_products.h"

#include <cmath>
#include <set>
#include <unordered_map>

#include "passes/layers/exposure.h"
#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

// What an op does to the small values of an operand.
enum class Effect : uint8_t {
  Hides,
  Keeps,
  Squares,
  Averages,
  Logarithm,
  Root,
  Inverts,
  // These depend on the other operand.
  Sum,
  Product,
  Quotient,
  Power,
  LogOfOnePlus,
};

Effect listedEffect(Symbol op) {
  static const auto table = [] {
    std::unordered_map<Symbol, Effect> effects;
    const auto list = [&](Effect effect, std::initializer_list<const char*> names) {
      for (const char* name : names) effects.emplace(Symbol::aten(name), effect);
    };
    list(Effect::Keeps, {"abs",
                         "neg",
                         "clamp",
                         "clip",
                         "clamp_min",
                         "clamp_max",
                         "maximum",
                         "minimum",
                         "max",
                         "min",
                         "amax",
                         "threshold",
                         "where",
                         "masked_fill",
                         "to",
                         "type_as",
                         "view_as",
                         "swapaxes",
                         "unfold",
                         "nan_to_num",
                         "index",
                         "cat",
                         "concat",
                         "stack",
                         "append",
                         "pad",
                         "__getitem__",
                         "index_select",
                         "numpy_T",
                         "complex",
                         "view_as_complex"});
    list(Effect::Squares, {"square", "hypot"});
    list(Effect::Averages,
         {"sum", "mean", "norm", "linalg_norm", "linalg_vector_norm", "frobenius_norm", "avg_pool1d",
          "avg_pool2d", "avg_pool3d", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"});
    list(Effect::Logarithm, {"log", "log2", "log10", "logit", "xlogy", "atan2", "angle"});
    list(Effect::Root, {"sqrt"});
    list(Effect::Inverts, {"rsqrt", "reciprocal"});
    list(Effect::Sum, {"add", "sub", "rsub"});
    list(Effect::Product, {"mul", "multiply"});
    list(Effect::Quotient, {"div", "divide", "true_divide"});
    list(Effect::Power, {"pow", "float_power"});
    list(Effect::LogOfOnePlus, {"log1p"});
    return effects;
  }();
  const auto entry = table.find(functionalForm(op));
  return entry == table.end() ? Effect::Hides : entry->second;
}

bool isNonNegative(const Value* weight) {
  const auto tensor = constantTensor(weight);
  return tensor && tensor->is_floating_point() && tensor->layout() == at::kStrided && tensor->numel() > 0 &&
         tensor->min().item<double>() >= 0;
}

// A value that comes from the product, and what has happened to it on the way.
struct Trail {
  Value* value;
  // It is a power or a sum of powers. Those span many decades, so it is not small beside 1, and the other
  // tensors that it is combined with are like it.
  bool isEnergy;
  // It is a sum of many results, as the variance in a norm is. Their errors cancel, so only a logarithm,
  // which must tell silence from quiet, still needs it exact.
  bool isAveraged = false;

  auto operator<=>(const Trail&) const = default;
};

Effect effectOfPower(const Use& use) {
  if (use.offset != 0) return Effect::Hides;
  // An exponent that is learned for each channel compresses, as in PCEN.
  const double exponent = constantScalar(use.user->input(1)).value_or(0.5);
  return exponent < 0 ? Effect::Inverts : exponent < 1 ? Effect::Root : Effect::Squares;
}

Effect effectOfArithmetic(Effect listed, const Use& use, bool isEnergy) {
  if (use.offset > 1) return Effect::Hides;
  const Value* other = use.user->input(1 - use.offset);
  if (listed == Effect::Quotient && use.offset == 1) return Effect::Inverts;
  if (listed == Effect::Product && other == usedValue(use)) return Effect::Squares;
  if (isEnergy || listed == Effect::Quotient) return Effect::Keeps;
  // A sum with a computed tensor is a residual connection, and a product with one is a gate.
  if (isTensor(other) && !constantTensor(other)) return Effect::Hides;
  const double number = std::abs(constantScalar(other).value_or(0));
  if (listed == Effect::Sum) return number < 1 ? Effect::Keeps : Effect::Hides;
  return number >= 100 ? Effect::Squares : Effect::Keeps;
}

// One of those up to Inverts.
Effect effectOn(const Use& use, bool isEnergy) {
  Node* user = use.user;
  const bool copiesForm =
      user->kind() == aten::to || user->kind() == aten::type_as || user->kind() == aten::view_as;
  if (readsOnlyShape(use) || (copiesForm && use.offset != 0)) return Effect::Hides;
  if (hasRole(user, Role::Layer))
    return use.offset == 0 && isNonNegative(user->input(1)) ? Effect::Squares : Effect::Hides;
  if (user->kind() == aten::matmul || user->kind() == aten::mm)
    return isNonNegative(user->input(use.offset == 0 ? 1 : 0)) ? Effect::Squares : Effect::Hides;
  if (user->kind().is_prim() || hasRole(user, Role::PassThrough) || hasRole(user, Role::Clamp))
    return Effect::Keeps;
  switch (const Effect listed = listedEffect(user->kind())) {
    case Effect::Sum:
    case Effect::Product:
    case Effect::Quotient:
      return effectOfArithmetic(listed, use, isEnergy);
    case Effect::Power:
      return effectOfPower(use);
    case Effect::LogOfOnePlus:
      return isEnergy ? Effect::Logarithm : Effect::Hides;
    default:
      return listed;
  }
}

// Where a value goes next through a use that keeps it.
std::vector<Value*> valuesAfter(const Use& use) {
  Node* user = use.user;
  if (user->kind() == aten::append) return {user->input(0)};
  if (user->kind() != prim::Return) return user->outputs().vec();
  Node* owner = user->owningBlock()->owningNode();
  // A loop's block returns its condition first.
  const size_t skipped = owner == nullptr ? 0 : user->inputs().size() - owner->outputs().size();
  if (owner == nullptr || use.offset < skipped) return {};
  return {owner->output(use.offset - skipped)};
}

bool isReturned(const Use& use) { return use.user == use.user->owningGraph()->return_node(); }

// Each filter weighs a few neighbouring bins.
bool isFilterBank(Node* node) {
  if (node->kind() != aten::linear || !isNonNegative(node->input(1))) return false;
  const at::Tensor weight = constantTensor(node->input(1)).value_or(at::Tensor());
  return 2 * weight.count_nonzero().item<int64_t>() <= weight.numel();
}

const char* whyReadersNeedPrecision(Node* node) {
  std::vector<Trail> pending{{node->output(0), isNonNegative(argument(node, "weight"))}};
  std::set<Trail> seen;
  while (!pending.empty()) {
    const Trail trail = pending.back();
    pending.pop_back();
    if (!mayHoldTensors(trail.value->type()) || !seen.insert(trail).second) continue;
    for (const Use& use : trail.value->uses()) {
      if (isReturned(use) && isFilterBank(node))
        return "it is a filter bank, whose results must not turn negative";
      const Effect effect = effectOn(use, trail.isEnergy);
      if (effect == Effect::Logarithm) return "a logarithm or an angle needs its small results exact";
      if (effect == Effect::Root && !trail.isAveraged) return "a root needs its small results exact";
      if (effect == Effect::Inverts && !trail.isAveraged) return "a division needs its small results exact";
      if (effect == Effect::Hides || effect == Effect::Inverts) continue;
      for (Value* next : valuesAfter(use)) {
        pending.push_back({next, trail.isEnergy || effect == Effect::Squares,
                           trail.isAveraged || effect == Effect::Averages});
      }
    }
  }
  return nullptr;
}

bool readsProbabilities(Node* layer) {
  Node* source = layer->input(0)->node();
  while (hasRole(source, Role::PassThrough) || source->kind() == aten::to || source->kind() == aten::type_as)
    source = source->input(0)->node();
  return source->kind() == aten::softmax ||
         (source->kind() == aten::exp && source->input(0)->node()->kind() == aten::log_softmax);
}

}  // namespace

const char* whyDelicate(Node* node) {
  if (hasRole(node, Role::Recurrent)) return nullptr;
  if (hasRole(node, Role::Layer) && readsProbabilities(node))
    return "it decodes a softmax, whose small probabilities int8 would lose";
  return whyReadersNeedPrecision(node);
}

}  // namespace jitquant::passes
