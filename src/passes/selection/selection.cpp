#include "passes/selection/selection.h"

#include <algorithm>

#include "kernels/clipping.h"
#include "passes/selection/demand.h"
#include "passes/selection/tables.h"

namespace jitquant::passes {
namespace {

class Selector {
 public:
  Selector(Int8Values& int8Values, bool isTrained) : int8Values_(int8Values), isTrained_(isTrained) {}

  // Whether the pattern is fused. If so, its result is uint8 wherever all its readers would round it alike.
  bool select(Pattern& pattern) {
    const auto result = roundingOfResult(pattern.output);
    if (!isFused(pattern, result)) return false;
    const bool writesFloat = pattern.record->role == Role::Layer &&
                             (schemeOf(pattern.head) != Scheme::Static || roundsBySample(pattern.head));
    if (result && !writesFloat) int8Values_.emplace(pattern.output, *result);
    return true;
  }

 private:
  std::optional<QParams> roundingOf(const Use& use) const {
    if (const auto int8 = int8Values_.find(usedValue(use)); int8 != int8Values_.end()) return int8->second;
    return isTrained_ || schemeOf(use.user) == Scheme::Static ? paramsOf(use) : std::nullopt;
  }

  std::optional<QParams> roundingOfResult(Value* result) const {
    if (const auto int8 = int8Values_.find(result); int8 != int8Values_.end()) return int8->second;
    if (!result->hasUses()) return std::nullopt;
    const auto params = roundingOf(result->uses().front());
    const auto agrees = [&](const Use& use) {
      return use.user->owningBlock() == result->node()->owningBlock() && roundingOf(use) == params;
    };
    return std::ranges::all_of(result->uses(), agrees) ? params : std::nullopt;
  }

  bool isFused(Pattern& pattern, const std::optional<QParams>& result) const {
    const OpRecord& record = *pattern.record;
    if (!pattern.table.empty()) {
      const auto input = roundingOf({pattern.head, 0});
      if (input && result) pattern.entries = computeTable(pattern.table, *input, *result);
      return pattern.entries.has_value();
    }
    if (record.role == Role::Layer) return true;
    if (record.role == Role::PassThrough || record.role == Role::Clamp)
      return int8Values_.contains(pattern.head->input(0)) && int8Values_.contains(pattern.output);
    if (staysFloat(pattern.head)) return false;
    if (record.servesFloats && pattern.followsStaticLayer) return true;
    if (record.reads != Reads::Int8) return result.has_value();
    return std::ranges::all_of(pattern.operands(),
                               [&](const Use& use) { return roundingOf(use).has_value(); });
  }

  Int8Values& int8Values_;
  bool isTrained_;
};

void makeGuess(Pattern& pattern, const Int8Values& int8Values) {
  const Role role = pattern.record->role;
  if (role == Role::PassThrough || (role == Role::Layer && !refitOf(pattern.head))) return;
  pattern.quietBelow = 0;
  if (!int8Values.contains(pattern.output)) return;
  const Demand demand = demandOn(pattern.output);
  pattern.quietBelow = kernels::kQuietShare * demand.magnitude;
  pattern.readerBounds = demand.bounds;
}

}  // namespace

Selection selectOperators(const GraphPtr& graph, bool isTrained) {
  std::vector<Pattern> candidates = matchPatterns(graph, isTrained);
  Selection selection;
  selection.int8Values = findInt8Values(candidates, isTrained);
  Selector selector(selection.int8Values, isTrained);
  for (Pattern& pattern : candidates) {
    if (selector.select(pattern)) selection.patterns.push_back(std::move(pattern));
  }
  if (hasGuesses(selection.patterns)) {
    for (Pattern& pattern : selection.patterns) makeGuess(pattern, selection.int8Values);
  }
  if (isTrained) {
    selection.trainedUses = c10::filter(usesWithParams(graph), [&](const std::pair<Use, QParams>& rounded) {
      const Use& use = rounded.first;
      return !selection.int8Values.contains(usedValue(use)) && schemeOf(use.user) != Scheme::Static;
    });
  }
  selection.layouts = planLayouts(graph, selection.patterns);
  return selection;
}

}  // namespace jitquant::passes
