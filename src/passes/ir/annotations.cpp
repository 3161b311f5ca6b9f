#include "passes/ir/annotations.h"

#include <algorithm>
#include <array>

namespace jitquant::passes {
namespace {

constexpr std::array kSchemeNames{"float", "static", "dynamic", "fp16", "fp16_static"};

Symbol schemeKey() { return Symbol::attr("scheme"); }
Symbol scaleKey(const Use& use) { return Symbol::attr("scale" + std::to_string(use.offset)); }
Symbol zeroPointKey(const Use& use) { return Symbol::attr("zero_point" + std::to_string(use.offset)); }

}  // namespace

std::string pathOf(const Node* node) { return node->hasAttribute(key::path()) ? node->s(key::path()) : ""; }

const char* schemeName(Scheme scheme) { return kSchemeNames.at(static_cast<size_t>(scheme)); }

Scheme schemeOf(const Node* node) {
  if (!node->hasAttribute(schemeKey())) return Scheme::Float;
  return static_cast<Scheme>(std::ranges::find(kSchemeNames, node->s(schemeKey())) - kSchemeNames.begin());
}

void setScheme(Node* node, Scheme scheme) { node->s_(schemeKey(), schemeName(scheme)); }

std::optional<QParams> paramsOf(const Use& use) {
  if (!use.user->hasAttribute(scaleKey(use))) return std::nullopt;
  return QParams{use.user->f(scaleKey(use)), use.user->i(zeroPointKey(use))};
}

void setParams(const Use& use, QParams params) {
  use.user->f_(scaleKey(use), params.scale)->i_(zeroPointKey(use), params.zeroPoint);
}

}  // namespace jitquant::passes
