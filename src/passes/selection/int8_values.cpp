#include "passes/selection/int8_values.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <ranges>
#include <set>

#include "passes/selection/demand.h"
#include "passes/selection/tables.h"

namespace jitquant::passes {
namespace {

constexpr double kLevels = 255;
// A user may lose up to one bit to parameters that it shares with another.
constexpr double kMaxScaleRatio = 2;
// An op reads float if one level of its input would move its result by more levels than this.
constexpr double kMaxMagnification = 4;

double lowest(const QParams& params) { return -params.scale * static_cast<double>(params.zeroPoint); }
double highest(const QParams& params) { return lowest(params) + kLevels * params.scale; }

// Whether `wide` can stand in for `own`. Rounded zero points shift the ends by up to a level.
bool isCloseCover(const QParams& wide, const QParams& own) {
  return wide.scale <= own.scale * kMaxScaleRatio && lowest(wide) <= lowest(own) + wide.scale &&
         highest(wide) >= highest(own) - wide.scale;
}

QParams paramsBetween(double low, double high) {
  const double scale = static_cast<float>((high - low) / kLevels);
  return {scale, std::lround(-low / scale)};
}

// Parameters that cover each of the ranges, unless that is too coarse for one of them.
std::optional<QParams> sharedParams(const std::vector<QParams>& wanted) {
  if (wanted.empty()) return std::nullopt;
  if (std::ranges::count(wanted, wanted.front()) == std::ssize(wanted)) return wanted.front();
  double low = 0, high = 0, finest = wanted.front().scale;
  for (const QParams& params : wanted) {
    low = std::min(low, lowest(params));
    high = std::max(high, highest(params));
    finest = std::min(finest, params.scale);
  }
  const QParams shared = paramsBetween(low, high);
  return shared.scale > finest * kMaxScaleRatio ? std::nullopt : std::optional(shared);
}

// Values that pass-through ops link, and that therefore have the same parameters.
struct Group {
  std::vector<Value*> values;
  bool isInt8 = false;
  bool isGate = false;
  bool feedsLayerOrReduction = false;
  // The results of the adds and other followers that read this group.
  std::vector<const Group*> feeds;
  std::optional<QParams> params;

  bool isWanted() const { return feedsLayerOrReduction || std::ranges::any_of(feeds, &Group::isInt8); }
};

class Int8Planner {
 public:
  Int8Planner(const std::vector<Pattern>& patterns, bool isTrained)
      : isTrained_(isTrained), hasGuesses_(hasGuesses(patterns)) {
    for (const Pattern& pattern : patterns) add(pattern);
    // Backwards, so that the result of a cat has its parameters before the parts choose theirs.
    for (Group& group : std::views::reverse(groups_)) {
      group.params = paramsFor(group);
      group.isInt8 = group.isInt8 && group.params;
    }
    if (hasGuesses_) std::ranges::for_each(steps_, coverTable);
    if (!isTrained) std::ranges::for_each(steps_, dropMagnifiedOperands);
    // Dropping one group can drop its neighbours on either side.
    while (sweep(steps_)) sweep(std::views::reverse(steps_));
  }

  Int8Values result() const {
    Int8Values values;
    for (const Group& group : groups_) {
      if (!group.isInt8 || !group.params) continue;
      const QParams params = *group.params;
      for (Value* value : group.values) values.emplace(value, params);
    }
    return values;
  }

 private:
  struct Step {
    const Pattern* pattern;
    std::vector<Group*> operands;
    Group* result;

    bool needsInt8Operands() const {
      return pattern->record->role == Role::Follower && pattern->record->reads == Reads::Int8;
    }
    bool needsInt8Result() const {
      return pattern->record->reads == Reads::Either || !pattern->table.empty();
    }
  };

  Group* groupOf(Value* value) {
    Group*& group = groupOf_[value];
    if (group == nullptr) {
      group = &groups_.emplace_back();
      group->values.push_back(value);
    }
    return group;
  }

  void add(const Pattern& pattern) {
    const Role role = pattern.record->role;
    if (role == Role::PassThrough || role == Role::Clamp) {
      Group* group = groupOf(pattern.head->input(0));
      group->values.push_back(pattern.output);
      groupOf_[pattern.output] = group;
      passedOn_.emplace(pattern.head, 0);
      return;
    }
    if (role == Role::Layer && schemeOf(pattern.head) != Scheme::Static) return;

    Step step{&pattern, {}, groupOf(pattern.output)};
    step.result->isInt8 = !staysFloat(pattern.head) && !roundsBySample(pattern.head);
    const OpRecord* last = findRecord(pattern.output->node());
    step.result->isGate = last != nullptr && last->isGate();
    for (const Use& use : pattern.operands()) {
      if (use.user == pattern.head && roundsBySample(pattern.head)) continue;
      Group* operand = step.operands.emplace_back(groupOf(usedValue(use)));
      operand->feeds.push_back(step.result);
      operand->feedsLayerOrReduction |=
          use.user == pattern.head && (role == Role::Layer || pattern.record->reduces);
      read_.emplace(std::pair(use.user, use.offset), role == Role::Join ? step.result : nullptr);
    }
    steps_.push_back(std::move(step));
  }

  // Empty if some user needs float, or if the users cannot agree.
  std::optional<QParams> paramsFor(const Group& group) const {
    std::vector<QParams> wanted;
    std::vector<const Group*> readers;  // the result of a cat, and null for any other
    for (const Value* value : group.values) {
      bool isRead = false;
      std::optional<QParams> own;
      for (const Use& use : value->uses()) {
        const auto params = paramsOf(use);
        const bool isPassedOn = passedOn_.contains({use.user, use.offset});
        // A max pool drops the lowest values, but its producer cannot tell their clipping from a loss.
        if (isPassedOn && params && hasGuesses_ && !demandOn(value).bounds.min) wanted.push_back(*params);
        if (isPassedOn || readsOnlyShape(use)) continue;
        if (!read_.contains({use.user, use.offset}) || (own && params && own != params)) return std::nullopt;
        if (isTrained_ && (!params || (!wanted.empty() && params != wanted.front()))) return std::nullopt;
        isRead = true;
        readers.push_back(read_.at({use.user, use.offset}));
        if (params) own = params;
      }
      if (isRead && !own) return std::nullopt;
      if (own) wanted.push_back(*own);
    }
    if (isTrained_) return sharedParams(wanted);
    // With the parameters of a cat's result, a part is only copied. If it has no other reader, it loses
    // nothing.
    for (const Group* joined : readers) {
      if (joined == nullptr || !joined->params) continue;
      const auto isCovered = [&](const QParams& own) { return isCloseCover(*joined->params, own); };
      if (readers.size() == 1 || std::ranges::all_of(wanted, isCovered)) return joined->params;
    }
    return sharedParams(wanted);
  }

  // A table cannot tell what it clips, so the range of its result must hold all its entries.
  static void coverTable(const Step& step) {
    if (step.pattern->table.empty()) return;
    const auto input = step.operands.front()->params, own = step.result->params;
    if (!input || !own) return;
    const auto values = tableValues(step.pattern->table, *input);
    if (!values) return;
    const double low = values->min().item<double>(), high = values->max().item<double>();
    if (low >= lowest(*own) - own->scale && high <= highest(*own) + own->scale) return;
    step.result->params =
        sharedParams({*own, paramsBetween(std::min(low, lowest(*own)), std::max(high, highest(*own)))});
    step.result->isInt8 = step.result->isInt8 && step.result->params;
  }

  static void dropMagnifiedOperands(const Step& step) {
    const Pattern& pattern = *step.pattern;
    const auto& result = step.result->params;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      Group& operand = *step.operands[i];
      if (!operand.isInt8 || !operand.params || !result) continue;
      if (!pattern.table.empty()) {
        const auto table = computeTable(pattern.table, *operand.params, *result);
        operand.isInt8 = table && static_cast<double>(largestStep(*table)) <= kMaxMagnification;
      } else if (pattern.record->slope != nullptr) {
        const double move = pattern.record->slope(pattern.head, i) * operand.params->scale;
        operand.isInt8 = !operand.isGate && move <= kMaxMagnification * result->scale;
      }
    }
  }

  // Returns whether it dropped a group.
  static bool sweep(auto&& steps) {
    bool changed = false;
    const auto drop = [&](Group* group) { changed |= std::exchange(group->isInt8, false); };
    for (Step& step : steps) {
      if (!step.result->isWanted()) drop(step.result);
      if (step.needsInt8Result() && !step.result->isInt8) std::ranges::for_each(step.operands, drop);
      if (step.needsInt8Operands() && !std::ranges::all_of(step.operands, &Group::isInt8)) {
        drop(step.result);
        std::ranges::for_each(step.operands, drop);
      }
    }
    return changed;
  }

  bool isTrained_, hasGuesses_;
  std::deque<Group> groups_;
  std::unordered_map<const Value*, Group*> groupOf_;
  std::vector<Step> steps_;
  std::map<std::pair<const Node*, size_t>, const Group*> read_;
  std::set<std::pair<const Node*, size_t>> passedOn_;
};

}  // namespace

bool hasGuesses(const std::vector<Pattern>& patterns) {
  return std::ranges::any_of(patterns,
                             [](const Pattern& pattern) { return refitOf(pattern.head).has_value(); });
}

Int8Values findInt8Values(const std::vector<Pattern>& patterns, bool isTrained) {
  return Int8Planner(patterns, isTrained).result();
}

}  // namespace jitquant::passes
