#include "passes/layers/input_sources.h"

#include <algorithm>

#include "passes/records/op_table.h"

namespace jitquant::passes {
namespace {

Node* sourceOf(Node* node) { return node->input(0)->node(); }

bool isActivation(Node* node) {
  const OpRecord* record = findRecord(node);
  return record != nullptr && (record->isStaticActivation() || record->isClamp());
}

// Through at most one layer and its activation, as in the small branch of squeeze-and-excite.
bool followsGlobalPool(Node* layer) {
  Node* source = sourceOf(layer);
  if (isActivation(source) && sourceOf(source)->kind() == layer->kind()) source = sourceOf(sourceOf(source));
  const OpRecord* record = findRecord(source);
  return record != nullptr && record->poolsWholeImage != nullptr && record->poolsWholeImage(source);
}

bool isProductOfTensors(Node* node) {
  return node->kind() == aten::mul && hasRole(node, Role::Follower) && !constantTensor(node->input(0)) &&
         !constantTensor(node->input(1));
}

bool hasOneReader(const Value* value) {
  return std::ranges::count_if(value->uses(),
                               [](const Use& use) { return !hasRole(use.user, Role::Query); }) == 1;
}

bool clampsAboutZero(Node* node) {
  return hasRole(node, Role::Clamp) && boundsOf(node).min.value_or(0) <= 0 &&
         boundsOf(node).max.value_or(0) >= 0;
}

}  // namespace

bool isPointwise(Node* layer, const at::Tensor& weight) {
  if (layerKindOf(layer->kind()) != LayerKind::Convolution || findRecord(layer)->channelAxis != 0)
    return false;
  return weight.numel() == weight.size(0) * weight.size(1) && isEverywhere(layer, "stride", 1) &&
         isEverywhere(layer, "padding", 0) && isEverywhere(layer, "groups", 1);
}

InputSource sourceOfInput(Node* layer) {
  if (layerKindOf(layer->kind()) != LayerKind::Convolution || findRecord(layer)->channelAxis != 0)
    return InputSource::Other;
  if (followsGlobalPool(layer)) return InputSource::Pool;
  if (endsEpilogue(layer)) return InputSource::Activation;
  if (isProductOfTensors(sourceOf(layer))) return InputSource::Gate;
  return hasRole(sourceOf(layer), Role::Join) ? InputSource::Cat : InputSource::Other;
}

Node* exclusiveProducer(Node* layer) {
  if (!hasOneReader(layer->input(0))) return nullptr;
  Node* source = sourceOf(layer);
  // Only a clamp in the producer's epilogue can allow for the factors.
  if (clampsAboutZero(source) && soleUser(source->input(0)) == source) source = sourceOf(source);
  return source->kind() == layer->kind() ? source : nullptr;
}

bool endsEpilogue(Node* layer) {
  Node* activation = sourceOf(layer);
  return isActivation(activation) && !hasRole(activation, Role::Clamp) &&
         soleUser(activation->output()) == layer && sourceOf(activation)->kind() == layer->kind() &&
         soleUser(activation->input(0)) == activation;
}

}  // namespace jitquant::passes
