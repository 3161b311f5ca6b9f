// Files of tensors, and tuples, lists or dicts of them, as torch.save writes and torch.load reads them.
#pragma once

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iterator>
#include <string>
#include <vector>

inline c10::IValue readPickle(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file, "cannot read ", path);
  return torch::jit::pickle_load(std::vector<char>(std::istreambuf_iterator<char>(file), {}));
}

inline void writePickle(const c10::IValue& value, const std::string& path) {
  const std::vector<char> bytes = torch::jit::pickle_save(value);
  std::ofstream file(path, std::ios::binary);
  file.write(bytes.data(), std::ssize(bytes)).flush();
  TORCH_CHECK(file, "cannot write ", path);
}

// A tuple holds the arguments of one call. Anything else is the only argument.
inline std::vector<c10::IValue> argumentsOf(const c10::IValue& batch) {
  return batch.isTuple() ? batch.toTupleRef().elements().vec() : std::vector{batch};
}
