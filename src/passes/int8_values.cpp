#include "passes/int8_values.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>
#include <set>

namespace jitquant::passes {
namespace {

constexpr double kLevels = 255;
// A user may lose up to one bit to parameters that it shares with another.
constexpr double kMaxScaleRatio = 2;

// Parameters that cover each of the ranges, unless that is too coarse for one of them.
std::optional<QParams> sharedParams(const std::vector<QParams>& wanted) {
  if (wanted.empty()) return std::nullopt;
  if (std::ranges::count(wanted, wanted.front()) == std::ssize(wanted)) return wanted.front();
  double low = 0, high = 0, finest = wanted.front().scale;
  for (const auto& [scale, zeroPoint] : wanted) {
    low = std::min(low, -scale * static_cast<double>(zeroPoint));
    high = std::max(high, scale * (kLevels - static_cast<double>(zeroPoint)));
    finest = std::min(finest, scale);
  }
  const double scale = static_cast<float>((high - low) / kLevels);
  if (scale > finest * kMaxScaleRatio) return std::nullopt;
  return QParams{scale, std::lround(-low / scale)};
}

// Values that pass-through ops link, and that therefore have the same parameters.
struct Group {
  std::vector<Value*> values;
  bool isInt8 = false;
  bool feedsLayerOrReduction = false;
  // The results of the adds and other followers that read this group.
  std::vector<const Group*> feeds;
  std::optional<QParams> params;

  bool isWanted() const { return feedsLayerOrReduction || std::ranges::any_of(feeds, &Group::isInt8); }
};

class Planner {
 public:
  explicit Planner(const std::vector<Pattern>& patterns) {
    for (const Pattern& pattern : patterns) add(pattern);
    for (Group& group : groups_) {
      group.params = paramsFor(group);
      group.isInt8 = group.isInt8 && group.params;
    }
    // Dropping one group can drop its neighbours on either side.
    while (sweep(steps_)) sweep(std::views::reverse(steps_));
  }

  std::unordered_map<Value*, QParams> result() const {
    std::unordered_map<Value*, QParams> values;
    for (const Group& group : groups_) {
      if (!group.isInt8 || !group.params) continue;
      for (Value* value : group.values) values.emplace(value, *group.params);
    }
    return values;
  }

 private:
  struct Step {
    std::vector<Group*> operands;
    Group* result;
    bool needsInt8Operands;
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

    Step step{{}, groupOf(pattern.output), role == Role::Follower};
    step.result->isInt8 = true;
    for (const Use& use : pattern.operands()) {
      Group* operand = step.operands.emplace_back(groupOf(usedValue(use)));
      operand->feeds.push_back(step.result);
      operand->feedsLayerOrReduction |=
          use.user == pattern.head && (role == Role::Layer || pattern.record->reduces);
      read_.emplace(use.user, use.offset);
    }
    steps_.push_back(std::move(step));
  }

  // Empty if some user needs float, or if the users cannot agree.
  std::optional<QParams> paramsFor(const Group& group) const {
    std::vector<QParams> wanted;
    for (const Value* value : group.values) {
      bool isRead = false;
      std::optional<QParams> own;
      for (const Use& use : value->uses()) {
        if (passedOn_.contains({use.user, use.offset}) || hasRole(use.user, Role::Query)) continue;
        const auto params = paramsOf(use);
        if (!read_.contains({use.user, use.offset}) || (own && params && own != params)) return std::nullopt;
        isRead = true;
        if (params) own = params;
      }
      if (isRead && !own) return std::nullopt;
      if (own) wanted.push_back(*own);
    }
    return sharedParams(wanted);
  }

  // Returns whether it dropped a group.
  static bool sweep(auto&& steps) {
    bool changed = false;
    const auto drop = [&](Group* group) { changed |= std::exchange(group->isInt8, false); };
    for (Step& step : steps) {
      if (!step.result->isWanted()) drop(step.result);
      if (step.needsInt8Operands && !std::ranges::all_of(step.operands, &Group::isInt8)) {
        drop(step.result);
        std::ranges::for_each(step.operands, drop);
      }
    }
    return changed;
  }

  std::deque<Group> groups_;
  std::unordered_map<const Value*, Group*> groupOf_;
  std::vector<Step> steps_;
  std::set<std::pair<const Node*, size_t>> read_, passedOn_;
};

}  // namespace

std::unordered_map<Value*, QParams> findInt8Values(const std::vector<Pattern>& patterns) {
  return Planner(patterns).result();
}

}  // namespace jitquant::passes
