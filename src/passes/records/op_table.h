// One record per op: all that the passes know about it.
#pragma once

#include "passes/ir/ir.h"

namespace jitquant::passes {

enum class Role : uint8_t {
  // Multiplies by a weight. Its inputs are (x, weight, bias, ...), and it lowers to
  // `kernel(x, ..., kernel_prepack(weight, scales, zero_points, bias, ...), epilogue)`.
  Layer,
  // An LSTM, a GRU or one of their cells. Lowers to `kernel`, with a list of packed linear weights.
  Recurrent,
  // Reads rows of a table. Its inputs are (table, indices, ...), and it lowers to `kernel`.
  Lookup,
  // Runs in int8 when its neighbours do. Lowers to
  // `kernel((q, scale, zero_point) per operand, other arguments, epilogue)`.
  Follower,
  // Concatenates a list that is written out. Each part may be uint8 or float.
  Join,
  // Commutes with quantization, so it needs no observer. Runs on uint8 as itself, or as `kernel`.
  PassThrough,
  // A pass-through op that can also be the epilogue of the op before it.
  Clamp,
  // Reads only the shape.
  Query,
  // Has no int8 form. Its record lets it keep a channels-last layout or lose its in-place form.
  Float,
};

// How the strides of the float op's result follow from those of its input.
enum class Layout : uint8_t {
  Strided,       // in a way that is not modelled, so the op must be given float's own strides
  Elementwise,   // the first operand's order of dimensions
  Preserved,     // the input's order of dimensions, whatever the other arguments are
  MemoryFormat,  // channels-last if the input has 4 or 5 dimensions and is so, and otherwise contiguous
  RowFormat,     // the same for 3 dimensions
  Padded,        // MemoryFormat, or Preserved if the pad adds nothing
  Contiguous,    // whatever the input's are
};

// What the kernel of a follower takes.
enum class Reads : uint8_t {
  Int8,    // only uint8
  Either,  // uint8 where its result is too and the rounding is not magnified much, and otherwise float
  Float,   // never a rounded value, since it would magnify the rounding of quiet channels
};

struct Bounds {
  std::optional<double> min, max;
};

struct OpRecord {
  const char* op = nullptr;
  Role role = Role::Float;
  Layout layout = Layout::Strided;
  const char* kernel = nullptr;
  // Whether this overload, with these arguments, is the one described.
  bool (*accepts)(Node*) = nullptr;
  // The result may share memory with the first input.
  bool isView = false;
  // Layer: the weight's axis of output channels.
  int64_t channelAxis = 0;
  // Recurrent: one step, with its weights as separate arguments.
  bool isCell = false;
  // PassThrough: its result is a list of pieces.
  bool splits = false;
  // PassThrough: the kernel takes the zero point after the tensor.
  bool takesZeroPoint = false;
  // Follower: how many leading inputs are data.
  size_t operands = 1;
  // The names of the other inputs that the kernel takes, unless it takes them all.
  std::optional<std::vector<const char*>> arguments = std::nullopt;
  Reads reads = Reads::Int8;
  // Reads::Either: about how far the result moves when an operand moves by 1.
  double (*slope)(Node*, size_t operand) = nullptr;
  // Follower: the kernel takes an activation.
  bool activates = false;
  // Follower: the kernel is faster than torch's even from float to float.
  bool servesFloats = false;
  // Follower: its result is much smaller than its input, so int8 pays even before a float op.
  bool reduces = false;
  // Follower: whether one value per channel is left.
  bool (*poolsWholeImage)(Node*) = nullptr;
  // Clamp: its limits, if they are constants.
  std::optional<Bounds> (*bounds)(Node*) = nullptr;
  // Its name as the activation of a dynamic or fp16 layer.
  const char* activation = nullptr;
  // Its name as the activation of a static layer or a follower. A number after the tensor is its alpha.
  const char* staticActivation = nullptr;
  // Its result is a factor in [0, 1], whose small values 256 levels would not resolve.
  bool isGate = false;
};

// Null for an op, or a form of it, that has no record.
const OpRecord* findRecord(Node* node);

inline bool hasRole(Node* node, Role role) {
  const OpRecord* record = findRecord(node);
  return record != nullptr && record->role == role;
}

inline bool hasWeights(Node* node) {
  return hasRole(node, Role::Layer) || hasRole(node, Role::Recurrent) || hasRole(node, Role::Lookup);
}

// Which input of an op with weights is the data.
inline size_t dataInput(Node* node) { return hasRole(node, Role::Lookup) ? 1 : 0; }

inline Bounds boundsOf(Node* clamp) { return findRecord(clamp)->bounds(clamp).value_or(Bounds{}); }

bool isElementwise(Symbol op);

// An aten::add of two tensors, with an alpha of 1.
bool isPlainSum(Node* node);

bool readsOnlyShape(const Use& use);

// The tensors that an op with a record gives. None for pieces that are not unpacked at once.
std::vector<Value*> resultsOf(Node* node);

}  // namespace jitquant::passes
