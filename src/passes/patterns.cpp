#include "passes/patterns.h"

#include <unordered_set>

#include "passes/annotations.h"

namespace jitquant::passes {
namespace {

class Matcher {
 public:
  std::optional<Pattern> match(Node* head) {
    const OpRecord* record = findRecord(head);
    if (record == nullptr || taken_.contains(head)) return std::nullopt;
    if (record->role == Role::Query || record->role == Role::Float) return std::nullopt;
    if (record->role == Role::Recurrent || record->role == Role::Lookup) return std::nullopt;
    Pattern pattern{head, record, head->output()};
    if (record->role == Role::Follower) takeActivation(pattern, &OpRecord::bounds);
    if (record->role != Role::Layer) return pattern;

    const Scheme scheme = schemeOf(head);
    if (scheme == Scheme::Float) return std::nullopt;
    if (scheme == Scheme::Static) {
      takeAdd(pattern);
      takeActivation(pattern, &OpRecord::bounds);
    } else {
      takeActivation(pattern, &OpRecord::activation);
      takeAdd(pattern);
    }
    return pattern;
  }

 private:
  template <class Field>
  void takeActivation(Pattern& pattern, Field OpRecord::* describes) {
    Node* user = soleUser(pattern.output);
    const OpRecord* record = user != nullptr ? findRecord(user) : nullptr;
    if (record == nullptr || record->*describes == nullptr) return;
    pattern.activation = user;
    take(pattern, user);
  }

  // The layer will run where the add stood, so its input must be unchanged until then.
  void takeAdd(Pattern& pattern) {
    Node* user = soleUser(pattern.output);
    if (user == nullptr || user->kind() != aten::add || !hasRole(user, Role::Follower)) return;
    if (taken_.contains(user) || mayWriteBetween(pattern.head, user)) return;
    pattern.residual = Use(user, user->input(0) == pattern.output ? 1 : 0);
    take(pattern, user);
  }

  void take(Pattern& pattern, Node* node) {
    taken_.insert(node);
    pattern.output = node->output();
  }

  std::unordered_set<Node*> taken_;
};

}  // namespace

std::vector<Use> Pattern::operands() const {
  std::vector<Use> uses;
  uses.reserve(record->operands + 1);
  for (size_t i = 0; i < record->operands; ++i) uses.emplace_back(head, i);
  if (residual) uses.push_back(*residual);
  return uses;
}

std::vector<Pattern> matchPatterns(const GraphPtr& graph) {
  Matcher matcher;
  std::vector<Pattern> patterns;
  for (Node* node : allNodes(graph)) {
    if (const auto pattern = matcher.match(node)) patterns.push_back(*pattern);
  }
  return patterns;
}

}  // namespace jitquant::passes
