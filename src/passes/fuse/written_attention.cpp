#include "passes/fuse/written_attention.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "passes/analysis/writes.h"

namespace jitquant::passes {
namespace {

using Match = std::optional<WrittenAttention>;

// At or below this, a filled score gets no weight beside any real one.
constexpr double kHidingFill = -1e9;
constexpr int kMaxSteps = 6;

// The in-place form counts too, since the chain's values have no other user.
bool isCall(const Node* node, Symbol op, size_t inputs) {
  return functionalForm(node->kind()) == op && node->inputs().size() == inputs && isTensor(node->input(0));
}

bool isProduct(const Node* node) { return isCall(node, aten::matmul, 2) || isCall(node, aten::bmm, 2); }
bool isFloat32(const Value* dtype) {
  return dtype->type()->kind() == c10::TypeKind::IntType &&
         constantNumber(dtype) == static_cast<double>(at::kFloat);
}

bool isHidingFill(const Value* value) { return constantScalar(value).value_or(0) <= kHidingFill; }

Match matchScores(Value* scores, Node* user, int steps);

Match matchProduct(Node* node) {
  WrittenAttention attention;
  const bool addsMask = node->kind() == aten::baddbmm;
  attention.query = node->input(addsMask ? 1 : 0);
  attention.transposedKey = node->input(addsMask ? 2 : 1);
  if (addsMask) {
    const auto scale = numberArgument(node, "alpha");
    if (!scale || numberArgument(node, "beta") != 1.0) return std::nullopt;
    attention.scale = *scale;
    attention.masks.push_back({node->input(0)});
  }
  return attention;
}

Match matchScaling(Node* node, bool divides, int steps) {
  const size_t side = !divides && constantScalar(node->input(0)) ? 1 : 0;
  const double factor = constantScalar(node->input(1 - side)).value_or(0);
  Match attention = std::isnormal(factor) ? matchScores(node->input(side), node, steps) : std::nullopt;
  if (!attention || !attention->masks.empty()) return std::nullopt;
  attention->scale *= divides ? 1 / factor : factor;
  return attention;
}

// Fusion makes every finite fill the least float. That must not change which hidden key wins in a row
// that has no others.
bool keepOrder(const Mask& a, const Mask& b) {
  const auto isMoved = [](const Mask& mask) { return mask.fill && *mask.fill > -FLT_MAX; };
  const auto isInfinite = [](const Mask& mask) { return mask.fill && std::isinf(*mask.fill); };
  return a.fill == b.fill || isInfinite(a) || isInfinite(b) || !(isMoved(a) || isMoved(b));
}

Match matchMasking(Node* node, size_t scores, const Mask& mask, int steps) {
  Match attention = matchScores(node->input(scores), node, steps);
  if (!attention) return std::nullopt;
  if (!std::ranges::all_of(attention->masks, [&](const Mask& earlier) { return keepOrder(earlier, mask); }))
    return std::nullopt;
  attention->masks.push_back(mask);
  return attention;
}

Match matchStep(Node* node, int steps) {
  if (isProduct(node) || (node->kind() == aten::baddbmm && node->inputs().size() == 5))
    return matchProduct(node);
  if (isCall(node, aten::mul, 2)) return matchScaling(node, false, steps);
  if (isCall(node, aten::div, 2)) return matchScaling(node, true, steps);
  if (isCall(node, aten::add, 3) && isTensor(node->input(1)) && numberArgument(node, "alpha") == 1.0) {
    Match attention = matchMasking(node, 0, {node->input(1)}, steps);
    return attention || node->kind() != aten::add ? attention
                                                  : matchMasking(node, 1, {node->input(0)}, steps);
  }
  if (isCall(node, aten::masked_fill, 3) && isHidingFill(argument(node, "value"))) {
    return matchMasking(node, 0, {argument(node, "mask"), constantScalar(argument(node, "value"))}, steps);
  }
  if (!isCall(node, aten::where, 3)) return std::nullopt;
  const size_t fill = isHidingFill(node->input(1)) ? 1 : 2;
  if (!isHidingFill(node->input(fill))) return std::nullopt;
  return matchMasking(node, 3 - fill, {node->input(0), constantScalar(node->input(fill)), fill == 1}, steps);
}

Match matchScores(Value* scores, Node* user, int steps) {
  Match attention =
      steps > 0 && soleUser(scores) == user ? matchStep(scores->node(), steps - 1) : std::nullopt;
  if (!attention || mayWriteBetween(scores->node(), user)) return std::nullopt;
  attention->nodes.push_back(scores->node());
  return attention;
}

// A cast that does nothing to float32 probabilities which then meet float32 values.
bool isIdleCast(Node* node) {
  if (node->kind() == aten::type_as) return true;
  return node->kind() == aten::to && node->inputs().size() == 5 && isFloat32(node->input(1));
}

}  // namespace

Match matchWrittenAttention(Node* softmax) {
  if (softmax->kind() != aten::softmax || softmax->inputs().size() != 3) return std::nullopt;
  const auto dim = torch::jit::constant_as<int64_t>(argument(softmax, "dim"));
  if (!dim || *dim < -1 || !(isOmitted(softmax, "dtype") || isFloat32(argument(softmax, "dtype"))))
    return std::nullopt;
  Match attention = matchScores(softmax->input(0), softmax, kMaxSteps);
  if (!attention) return std::nullopt;
  attention->dim = *dim;
  attention->nodes.push_back(softmax);
  do {
    Node* last = attention->nodes.back();
    Node* user = soleUser(last->output());
    if (user == nullptr || !(isProduct(user) || isIdleCast(user))) return std::nullopt;
    if (user->input(0) != last->output() || mayWriteBetween(last, user)) return std::nullopt;
    attention->nodes.push_back(user);
  } while (!isProduct(attention->nodes.back()));
  attention->value = attention->nodes.back()->input(1);
  return attention;
}

}  // namespace jitquant::passes
