// GELU is x / 2 * (1 + f(p(x))), where f is tanh or erf and p is a polynomial. Models group the factors
// and terms in many ways, so products are flattened and p is compared by its coefficients.

#include <array>
#include <cmath>
#include <numbers>

#include "passes/analysis/tensor_facts.h"
#include "passes/analysis/writes.h"
#include "passes/ir/annotations.h"
#include "passes/ir/calls.h"
#include "passes/streamline/passes.h"

namespace jitquant::passes {
namespace {

// Coefficients, from the constant up.
using Cubic = std::array<double, 4>;

constexpr int kMaxDepth = 6;
constexpr double kTanhSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr Cubic kTanhArgument{0, kTanhSlope, 0, kTanhSlope * 0.044715};
constexpr Cubic kErfArgument{0, 1 / std::numbers::sqrt2, 0, 0};

// Models write the constants to six digits or more.
bool isClose(double given, double exact) { return std::abs(given - exact) <= 1e-5 * exact; }

std::optional<Cubic> multiply(const Cubic& a, const Cubic& b) {
  Cubic product{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

class GeluMatcher {
 public:
  explicit GeluMatcher(const GraphPtr& graph) : facts_(graph), written_(writtenTensors(graph)) {}

  void rewrite(Node* node) {
    if (node->kind() != aten::mul && node->kind() != aten::div) return;
    if (staysFloat(node) || !isTensor(node->output())) return;
    std::vector<Value*> factors;
    if (!isClose(flatten(node->output(), factors, 3), 0.5) || factors.size() != 2) return;
    for (const auto& [x, gate] : {std::pair(factors[0], factors[1]), std::pair(factors[1], factors[0])}) {
      if (!facts_[x].isFloat32 || facts_[x].source == Source::Float || written_.contains(x)) continue;
      if (const char* form = formOf(gate, x)) {
        const WithInsertPoint guard(node);
        Node* gelu = insertCall(*node->owningGraph(), aten::gelu, {{"self", x}, {"approximate", form}});
        gelu->copyAttributes(*node);
        node->replaceAllUsesWith(gelu);
        return;
      }
    }
  }

 private:
  bool isCall(Value* value, Symbol op, size_t inputs) const {
    const Node* node = value->node();
    if (node->kind() != op || node->inputs().size() != inputs || written_.contains(value)) return false;
    return op != aten::add || numberArgument(node, "alpha") == 1.0;
  }

  // Appends the factors that are not constants, and returns the product of those that are.
  double flatten(Value* value, std::vector<Value*>& factors, int depth) const {
    if (const auto constant = constantScalar(value)) return *constant;
    Node* node = value->node();
    if (depth > 0 && isCall(value, aten::mul, 2)) {
      const double left = flatten(node->input(0), factors, depth - 1);
      return left * flatten(node->input(1), factors, depth - 1);
    }
    if (depth > 0 && isCall(value, aten::div, 2)) {
      if (const auto divisor = constantScalar(node->input(1)))
        return flatten(node->input(0), factors, depth - 1) / *divisor;
    }
    factors.push_back(value);
    return 1;
  }

  // aten::gelu's `approximate`, if `gate` is 1 + f(p(x)).
  const char* formOf(Value* gate, Value* x) const {
    if (!isCall(gate, aten::add, 3)) return nullptr;
    const size_t one = constantScalar(gate->node()->input(0)) == 1.0 ? 0 : 1;
    if (constantScalar(gate->node()->input(one)) != 1.0) return nullptr;
    Value* curve = gate->node()->input(1 - one);
    const bool isTanh = isCall(curve, aten::tanh, 1);
    if (!isTanh && !isCall(curve, aten::erf, 1)) return nullptr;
    const auto argument = polynomial(curve->node()->input(), x, kMaxDepth);
    if (!argument || !std::ranges::equal(*argument, isTanh ? kTanhArgument : kErfArgument, isClose))
      return nullptr;
    return isTanh ? "tanh" : "none";
  }

  std::optional<Cubic> polynomial(Value* value, Value* x, int depth) const {
    if (value == x) return Cubic{0, 1, 0, 0};
    if (const auto constant = constantScalar(value)) return Cubic{*constant, 0, 0, 0};
    Node* node = value->node();
    if (depth == 0 || node->inputs().size() < 2) return std::nullopt;
    auto left = polynomial(node->input(0), x, depth - 1);
    const auto right = polynomial(node->input(1), x, depth - 1);
    if (!left || !right) return std::nullopt;
    const auto constant = constantScalar(node->input(1));
    if (isCall(value, aten::mul, 2)) return multiply(*left, *right);
    if (isCall(value, aten::div, 2) && constant) return multiply(*left, {1 / *constant, 0, 0, 0});
    if (isCall(value, aten::pow, 2) && node->input(0) == x && constant == 3.0) return Cubic{0, 0, 0, 1};
    if (!isCall(value, aten::add, 3)) return std::nullopt;
    std::ranges::transform(*left, *right, left->begin(), std::plus());
    return left;
  }

  Facts facts_;
  std::unordered_set<const Value*> written_;
};

}  // namespace

void recognizeGelu(const GraphPtr& graph) {
  GeluMatcher matcher(graph);
  for (Node* node : allNodes(graph)) matcher.rewrite(node);
  removeUnusedOps(graph);
}

}  // namespace jitquant::passes
