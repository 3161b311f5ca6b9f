#include "passes/ir/deep_copy.h"

#include <map>

namespace jitquant::passes {
namespace {

using TensorsByStorage = std::map<const c10::StorageImpl*, std::vector<at::Tensor>>;

// IValue::visit refuses the objects of custom classes.
void collectTensors(const IValue& value, TensorsByStorage& tensors) {
  if (value.isTensor() && value.toTensor().defined() && value.toTensor().has_storage()) {
    tensors[value.toTensor().storage().unsafeGetStorageImpl()].push_back(value.toTensor());
  } else if (value.isObject()) {
    for (const IValue& slot : value.toObjectRef().slots()) collectTensors(slot, tensors);
  } else if (value.isList() || value.isTuple()) {
    const auto items = value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (const IValue& item : items) collectTensors(item, tensors);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) collectTensors(entry.value(), tensors);
  }
}

}  // namespace

IValue deepCopy(const IValue& value) {
  TensorsByStorage tensors;
  collectTensors(value, tensors);
  IValue::HashIdentityIValueMap copies;
  for (const auto& [storage, sharing] : tensors) {
    if (sharing.size() == 1 || sharing.front().is_quantized()) continue;
    const at::Tensor bytes =
        sharing.front().new_empty({0}, at::kByte).set_(sharing.front().storage()).clone();
    for (const at::Tensor& tensor : sharing) {
      copies.emplace(tensor, tensor.new_empty({0}).set_(bytes.storage(), tensor.storage_offset(),
                                                        tensor.sizes(), tensor.strides()));
    }
  }
  return value.deepcopy(copies);
}

}  // namespace jitquant::passes
