#include "passes/quantize/layer_notes.h"

#include <torch/csrc/jit/ir/constants.h>

#include <sstream>

namespace jitquant::passes {

size_t constantBytes(const Node* layer) {
  size_t bytes = 0;
  for (const Value* input : layer->inputs()) {
    if (input->node()->kind() == prim::ListConstruct) bytes += constantBytes(input->node());
    torch::jit::toIValue(input).value_or(IValue()).visit([&](const IValue& part) {
      if (part.isTensor() && part.toTensor().layout() == at::kStrided) bytes += part.toTensor().nbytes();
      return false;
    });
  }
  return bytes;
}

std::string placeholderOf(const at::Tensor& weight) { return c10::str(weight.unsafeGetTensorImpl()); }

void addLayerNotes(LayerNotes& notes, const Node* layer, const std::string& reason, size_t floatBytes,
                   c10::ArrayRef<LayerChoice> choices) {
  std::string packed;
  for (const LayerChoice& choice : choices) {
    if (choice.weight) packed += placeholderOf(*choice.weight) + " ";
  }
  const auto paths =
      layer->hasAttribute(key::mergedPaths()) ? layer->ss(key::mergedPaths()) : std::vector{pathOf(layer)};
  for (const std::string& path : paths) {
    c10::Dict<std::string, std::string> note;
    note.insert("path", path);
    note.insert("op", layer->kind().toUnqualString());
    note.insert("scheme", schemeName(schemeOf(layer)));
    note.insert("reason", reason);
    note.insert("folded", layer->hasAttribute(key::folded()) ? layer->s(key::folded()) : "");
    note.insert("float_bytes", std::to_string(floatBytes / paths.size()));
    note.insert("details", choices.empty() ? "" : choices.front().details);
    note.insert("packed", packed);
    notes.push_back(note);
  }
}

void namePackedWeights(const LayerNotes& notes, const std::map<std::string, std::string>& byPlaceholder) {
  for (const auto& note : notes.vec()) {
    std::istringstream placeholders(note.at("packed"));
    std::string names;
    for (std::string placeholder; placeholders >> placeholder;) {
      const auto name = byPlaceholder.find(placeholder);
      if (name != byPlaceholder.end()) names += (names.empty() ? "" : " ") + name->second;
    }
    note.insert_or_assign("packed", names);
  }
}

}  // namespace jitquant::passes
