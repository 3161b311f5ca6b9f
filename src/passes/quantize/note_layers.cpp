#include <c10/util/StringUtil.h>
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <unordered_set>

#include "passes/ir/attribute_names.h"
#include "passes/quantize/passes.h"
#include "passes/records/op_traits.h"

namespace jitquant::passes {
namespace {

// The bytes of the constant tensors that `node` reads.
size_t constantBytes(const Node* node) {
  size_t bytes = 0;
  for (const Value* input : node->inputs()) {
    if (input->node()->kind() == prim::ListConstruct) bytes += constantBytes(input->node());
    torch::jit::toIValue(input).value_or(IValue()).visit([&](const IValue& part) {
      if (part.isTensor() && part.toTensor().layout() == at::kStrided) bytes += part.toTensor().nbytes();
      return false;
    });
  }
  return bytes;
}

// A merged layer gets a note for each of its parts.
void addNotes(LayerNotes& notes, Node* node, const std::string& reason, const std::string& details = "") {
  const auto paths =
      node->hasAttribute(key::mergedPaths()) ? node->ss(key::mergedPaths()) : std::vector{pathOf(node)};
  for (const std::string& path : paths) {
    c10::Dict<std::string, std::string> note;
    note.insert("path", path);
    note.insert("op", node->kind().toUnqualString());
    note.insert("scheme", schemeName(roundsBySample(node) ? Scheme::Dynamic : schemeOf(node)));
    note.insert("reason", reason);
    note.insert("folded", node->hasAttribute(key::folded()) ? node->s(key::folded()) : "");
    note.insert("float_bytes", std::to_string(constantBytes(node) / paths.size()));
    note.insert("details", details);
    note.insert("packed", node->hasAttribute(key::packed()) ? c10::Join(" ", node->ss(key::packed())) : "");
    notes.push_back(note);
  }
}

// One weight that stays in float keeps its whole op there.
const LayerChoice& decisiveChoice(const std::vector<int64_t>& ids, const std::vector<LayerChoice>& choices) {
  const auto refusal = std::ranges::find_if(ids, [&](int64_t id) { return choices[id].keepsFloat(); });
  return choices[refusal != ids.end() ? *refusal : ids.front()];
}

}  // namespace

void noteLayers(Module& module, const std::vector<LayerChoice>& choices) {
  LayerNotes notes;
  std::unordered_set<int64_t> noted;
  for (Node* node : allNodes(module)) {
    const std::vector<int64_t> ids = layerIdsOf(node);
    if (node->hasAttribute(key::obstacle())) {
      addNotes(notes, node, node->s(key::obstacle()));
    } else if (traitsOf(node).isOtherProduct && constantBytes(node) > 0) {
      addNotes(notes, node, "no kernel covers this form of it");
    } else if (!ids.empty() && noted.insert(ids.front()).second) {
      const LayerChoice& choice = decisiveChoice(ids, choices);
      addNotes(notes, node, choice.reason, choice.details);
    }
  }
  module.register_attribute(kLayerNotes, IValue(notes).type(), notes);
}

}  // namespace jitquant::passes
