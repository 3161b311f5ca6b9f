// One record per op: all that the passes know about it.
#pragma once

#include "kernels/activation.h"
#include "passes/ir/calls.h"
#include "passes/records/layer_kind.h"

namespace jitquant::passes {

enum class Role : uint8_t {
  // A linear layer or a convolution. With static scales it lowers to `kernel`, whose weight `packing` makes.
  Layer,
  // An LSTM, a GRU or one of their cells. Lowers to `kernel` or `fp16Kernel`, with a list of packed linear
  // weights.
  Recurrent,
  // Reads rows of a table, and lowers to `kernel`.
  Lookup,
  // Runs in int8 when its neighbours do. Its `kernel` takes the operands, an epilogue, and those of the op's
  // other arguments whose names it shares.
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

// What a kernel calls a tensor that may be uint8, and its parameters.
struct OperandNames {
  const char *tensor, *scale, *zeroPoint;
};

// The operators that make a packed weight, and that take it apart again.
struct Packing {
  Symbol prepack = Symbol(), unpack = Symbol();
};

struct OpRecord {
  Symbol op = Symbol();
  Role role = Role::Float;
  Layout layout = Layout::Strided;
  // The operator of jitquant's that takes its place, if there is one.
  Symbol kernel = Symbol();
  // Whether this overload, with these arguments, is the one described.
  bool (*accepts)(Node*) = nullptr;
  // The result may share memory with the first input.
  bool isView = false;
  // Layer: the weight's axis of output channels, and the number of dimensions of its window.
  int64_t channelAxis = 0;
  int64_t spatialDims = 0;
  Packing packing = {};
  Symbol fp16Kernel = Symbol();
  // Recurrent: one step, with its weights as separate arguments.
  bool isCell = false;
  // PassThrough: its result is a list of pieces.
  bool splits = false;
  // PassThrough: the kernel takes the zero point too.
  bool takesZeroPoint = false;
  // PassThrough: it keeps only the greatest values, so its input may reach far below its result.
  bool keepsGreatest = false;
  // One entry for each of the op's leading inputs that is data.
  std::vector<OperandNames> operands = {{"x", "x_scale", "x_zero_point"}};
  // Follower: an argument that the kernel needs as None, and this overload lacks.
  const char* absentArgument = nullptr;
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
  // What it is as part of an epilogue.
  kernels::Activation activation = kernels::Activation::none;
  // Activation: the argument that is its alpha, and the value that its `approximate` must have.
  const char* alpha = nullptr;
  const char* approximate = nullptr;
  // Its results lie in this interval. If that is [0, 1] it is a gate, whose small values 256 levels would
  // not resolve.
  std::optional<std::pair<double, double>> range = std::nullopt;

  bool hasKernel() const { return kernel != Symbol(); }
  bool isGate() const { return range == std::pair(0.0, 1.0); }
  bool isClamp() const { return role == Role::Clamp; }
  // Whether a static layer or a follower can apply it. They take a clamp by its bounds instead.
  bool isStaticActivation() const { return activation != kernels::Activation::none && !isClamp(); }
  // Whether a dynamic or fp16 layer can apply it.
  bool isDynamicActivation() const {
    return activation != kernels::Activation::none && kernels::suitsFloatOutput(activation);
  }
};

const std::vector<OpRecord>& allRecords();

// Null for an op, or a form of it, that has no record.
const OpRecord* findRecord(Node* node);

// These hold for every form of an op, whether or not a record accepts it.
std::optional<LayerKind> layerKindOf(Symbol op);
bool isElementwise(Symbol op);

// The record of a convolution with from 1 to 3 spatial dimensions.
const OpRecord& convolutionRecord(int64_t spatialDims, bool isTransposed);

inline bool hasRole(Node* node, Role role) {
  const OpRecord* record = findRecord(node);
  return record != nullptr && record->role == role;
}

inline bool hasWeights(Node* node) { return layerKindOf(node->kind()) && findRecord(node) != nullptr; }

// Which input of an op with weights is the data.
inline size_t dataInput(Node* node) { return hasRole(node, Role::Lookup) ? 1 : 0; }

inline Bounds boundsOf(Node* clamp) { return findRecord(clamp)->bounds(clamp).value_or(Bounds{}); }

// An aten::add of two tensors, with an alpha of 1.
bool isPlainSum(Node* node);

bool readsOnlyShape(const Use& use);

// The tensors that an op with a record gives. None for pieces that are not unpacked at once.
std::vector<Value*> resultsOf(Node* node);

}  // namespace jitquant::passes
