#include "passes/ir/annotations.h"

#include <algorithm>
#include <array>

namespace jitquant::passes {
namespace {

// In the order of the enumerations. Those of the schemes are saved in a model's notes.
constexpr std::array kSchemeNames{"float", "static", "dynamic", "fp16", "fp16_static"};
constexpr std::array kFormatNames{"int8", "winograd", "fp16", "table_rows"};

Symbol schemeKey() { return Symbol::attr("scheme"); }
Symbol formatKey() { return Symbol::attr("format"); }
Symbol rotateKey() { return Symbol::attr("rotate"); }
Symbol rowBitsKey() { return Symbol::attr("row_bits"); }
Symbol shiftKey() { return Symbol::attr("shift"); }
Symbol gainKey() { return Symbol::attr("gain"); }
Symbol refitKey() { return Symbol::attr("refit"); }
Symbol correctionKey() { return Symbol::attr("correction"); }
Symbol inputMeansKey() { return Symbol::attr("input_means"); }
Symbol foldedGainsKey() { return Symbol::attr("folded_gains"); }
Symbol remainderKey() { return Symbol::attr("remainder"); }
Symbol remainderScalesKey() { return Symbol::attr("remainder_scales"); }
Symbol scaleKey(const Use& use) { return Symbol::attr("scale" + std::to_string(use.offset)); }
Symbol zeroPointKey(const Use& use) { return Symbol::attr("zero_point" + std::to_string(use.offset)); }

// The first case, if the node lacks the attribute.
template <class Enumeration>
Enumeration namedCase(const Node* node, Symbol key, const auto& names) {
  if (!node->hasAttribute(key)) return {};
  return static_cast<Enumeration>(std::ranges::find(names, node->s(key)) - names.begin());
}

std::optional<at::Tensor> tensorAttribute(const Node* node, Symbol key) {
  return node->hasAttribute(key) ? std::optional(node->t(key)) : std::nullopt;
}

}  // namespace

bool RowRounding::operator==(const RowRounding& other) const {
  return rotate == other.rotate && bits == other.bits && identityOf(shift) == identityOf(other.shift) &&
         identityOf(gain) == identityOf(other.gain);
}

std::string pathOf(const Node* node) { return node->hasAttribute(key::path()) ? node->s(key::path()) : ""; }

std::vector<int64_t> layerIdsOf(const Node* node) {
  return node->hasAttribute(key::layers()) ? node->is(key::layers()) : std::vector<int64_t>();
}

const char* schemeName(Scheme scheme) { return kSchemeNames.at(static_cast<size_t>(scheme)); }
Scheme schemeOf(const Node* node) { return namedCase<Scheme>(node, schemeKey(), kSchemeNames); }
void setScheme(Node* node, Scheme scheme) { node->s_(schemeKey(), schemeName(scheme)); }

Format formatOf(const Node* node) { return namedCase<Format>(node, formatKey(), kFormatNames); }
void setFormat(Node* node, Format format) {
  node->s_(formatKey(), kFormatNames.at(static_cast<size_t>(format)));
}

RowRounding rowRoundingOf(const Node* node) {
  return {node->hasAttribute(rotateKey()), tensorAttribute(node, shiftKey()),
          tensorAttribute(node, gainKey()), node->hasAttribute(rowBitsKey()) ? node->i(rowBitsKey()) : 8};
}

void setRowRounding(Node* node, const RowRounding& rounding) {
  if (rounding.rotate) node->i_(rotateKey(), 1);
  if (rounding.bits != 8) node->i_(rowBitsKey(), rounding.bits);
  if (rounding.shift) node->t_(shiftKey(), *rounding.shift);
  if (rounding.gain) node->t_(gainKey(), *rounding.gain);
}

std::optional<Refit> refitOf(const Node* node) {
  if (!node->hasAttribute(refitKey())) return std::nullopt;
  return Refit{tensorAttribute(node, correctionKey()),
               tensorAttribute(node, foldedGainsKey()),
               tensorAttribute(node, inputMeansKey()),
               node->fs(refitKey()).front(),
               node->fs(refitKey()).back(),
               tensorAttribute(node, remainderKey()),
               tensorAttribute(node, remainderScalesKey())};
}

void setRefit(Node* node, const Refit& refit) {
  node->fs_(refitKey(), {refit.inputMagnitude, refit.inputContrast});
  if (refit.correction) node->t_(correctionKey(), *refit.correction);
  if (refit.inputMeans) node->t_(inputMeansKey(), *refit.inputMeans);
  if (refit.outputGains) node->t_(foldedGainsKey(), *refit.outputGains);
  if (refit.remainder) node->t_(remainderKey(), *refit.remainder);
  if (refit.remainderScales) node->t_(remainderScalesKey(), *refit.remainderScales);
}

bool roundsBySample(Node* node) { return node->hasAttribute(refitKey()) && !paramsOf({node, 0}); }

std::optional<QParams> paramsOf(const Use& use) {
  if (!use.user->hasAttribute(scaleKey(use))) return std::nullopt;
  return QParams{use.user->f(scaleKey(use)), use.user->i(zeroPointKey(use))};
}

void setParams(const Use& use, QParams params) {
  use.user->f_(scaleKey(use), params.scale)->i_(zeroPointKey(use), params.zeroPoint);
}

void clearParams(const Use& use) {
  if (paramsOf(use)) use.user->removeAttribute(scaleKey(use))->removeAttribute(zeroPointKey(use));
}

std::vector<std::pair<Use, QParams>> usesWithParams(const GraphPtr& graph) {
  std::vector<std::pair<Use, QParams>> uses;
  for (Node* node : allNodes(graph)) {
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (const auto params = paramsOf({node, i})) uses.emplace_back(Use(node, i), *params);
    }
  }
  return uses;
}

}  // namespace jitquant::passes
