// Small helpers over torch's IR that every pass needs.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace jitquant::passes {

using c10::IValue;
using c10::Symbol;
using torch::jit::Block;
using torch::jit::Graph;
using torch::jit::NamedValue;
using torch::jit::Node;
using torch::jit::Use;
using torch::jit::Value;
using torch::jit::WithInsertPoint;
using GraphPtr = std::shared_ptr<Graph>;
namespace aten = c10::aten;
namespace prim = c10::prim;

// In execution order, nested blocks included. It is a snapshot, so passes may insert nodes while
// they walk it; they leave replaced nodes to dead code elimination.
std::vector<Node*> allNodes(Block* block);
inline std::vector<Node*> allNodes(const GraphPtr& graph) { return allNodes(graph->block()); }

inline bool isTensor(const Value* value) { return value->type()->kind() == c10::TypeKind::TensorType; }
inline Value* usedValue(const Use& use) { return use.user->input(use.offset); }

std::optional<double> constantNumber(const Value* value);  // of an int, a float or a bool
std::optional<at::Tensor> constantTensor(const Value* value);
// Also of a tensor without dimensions, which is how a trace holds a number.
std::optional<double> constantScalar(const Value* value);

// The length of a list that is a constant or is written out. Assumes that nothing appends to it.
std::optional<int64_t> listLength(const Value* list);

// Whether `value` is the result of `tensor.size(dim)`.
bool isSizeOf(const Value* value, const Value* tensor, int64_t dim);

// Equal for tensors that show the same memory in the same way.
using TensorIdentity = std::tuple<const void*, std::vector<int64_t>, std::vector<int64_t>>;
TensorIdentity identityOf(const std::optional<at::Tensor>& tensor);

// The op that `op` is the in-place form of, or else `op` itself.
Symbol functionalForm(Symbol op);

// The node that makes the only use of `value`, if it is in the block that defines it.
Node* soleUser(const Value* value);

// Whether the operator declares that it writes to this input.
bool writesTo(const Use& use);

// There must be at least one element.
Value* insertList(Graph& graph, const std::vector<Value*>& elements);

}  // namespace jitquant::passes
