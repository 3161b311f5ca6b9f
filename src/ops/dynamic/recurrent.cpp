// The LSTM and GRU operators: their arguments, and the order of their layers.
#include <torch/library.h>

#include "ops/dynamic/recurrent_layer.h"
#include "ops/runtime/float_rows.h"
#include "ops/weights/packed_linear.h"
#include "ops/weights/packed_linear_fp16.h"

namespace jitquant::ops {
namespace {

template <class Weight>
using Weights = std::vector<c10::intrusive_ptr<Weight>>;

struct Network {
  const char* op;
  Cell cell;
  int64_t layers = 1, directions = 1;
};

struct Results {
  at::Tensor output, hidden, cellState;
};

// The first row of each step of time-major input, and then the number of rows.
std::vector<int64_t> findStepStarts(const char* op, const at::Tensor& input,
                                    const OptionalTensor& batchSizes) {
  std::vector<int64_t> starts{0};
  if (!batchSizes) {
    for (int64_t step = 0; step < input.size(0); ++step) starts.push_back(starts.back() + input.size(1));
    return starts;
  }
  checkTensor(op, "batch_sizes", *batchSizes, {at::kLong});
  const at::Tensor sizes = batchSizes->contiguous();
  int64_t previous = input.size(0);
  for (const int64_t size : c10::IntArrayRef(sizes.const_data_ptr<int64_t>(), sizes.numel())) {
    TORCH_CHECK_VALUE(size >= 0 && size <= previous, "jitquant::", op,
                      ": batch_sizes must never rise or be negative. Make them with pack_padded_sequence.");
    starts.push_back(starts.back() + size);
    previous = size;
  }
  TORCH_CHECK_VALUE(starts.back() == input.size(0), "jitquant::", op, ": batch_sizes add up to ",
                    starts.back(), ", but input has ", input.size(0), " rows");
  return starts;
}

// A contiguous copy of an initial state, for the layers to update.
at::Tensor copyState(const char* op, const at::Tensor& state, c10::IntArrayRef sizes) {
  const FloatRows source(op, "hx", state);
  TORCH_CHECK_VALUE(state.sizes() == sizes, "jitquant::", op, ": hx must have shape ", sizes, ", but has ",
                    state.sizes());
  at::Tensor copy = emptyActivation(sizes, at::kFloat);
  float* target = copy.mutable_data_ptr<float>();
  for (int64_t r = 0; r < source.count; ++r)
    std::copy_n(source[r], source.features, target + r * source.features);
  return copy;
}

// The sizes of a network, as its weights give them.
struct Sizes {
  template <class Weight>
  Sizes(const Network& network, const Weights<Weight>& weights, int64_t inputs) {
    const int64_t count = std::ssize(weights), gates = network.cell == Cell::lstm ? 4 : 3;
    const int64_t cells = std::clamp<int64_t>(network.layers, 0, count) * network.directions;
    weightsPerCell = network.cell == Cell::lstm && count == 3 * cells ? 3 : 2;
    TORCH_CHECK_VALUE(cells > 0 && count == weightsPerCell * cells, "jitquant::", network.op,
                      ": weights must hold ih, hh and any projection for each of ", network.layers,
                      " layers and ", network.directions, " directions, but has ", count, " entries");
    units = weights[1]->outFeatures() / gates;
    outputs = weightsPerCell == 3 ? weights[2]->outFeatures() : units;
    for (int64_t i = 0; i < count; ++i) {
      const bool firstLayer = i < weightsPerCell * network.directions;
      const std::array<int64_t, 2> shapes[] = {
          {gates * units, firstLayer ? inputs : outputs * network.directions},
          {gates * units, outputs},
          {outputs, units}};
      const std::array actual{weights[i]->outFeatures(), weights[i]->inFeatures()};
      TORCH_CHECK_VALUE(actual == shapes[i % weightsPerCell], "jitquant::", network.op, ": weights[", i,
                        "] has shape ", c10::IntArrayRef(actual), ", but an input of ", inputs,
                        " features needs ", c10::IntArrayRef(shapes[i % weightsPerCell]));
    }
  }

  int64_t weightsPerCell, units, outputs;
};

// `state` holds h, and c for an LSTM. `stateShape` is their shape less the features.
template <class Weight>
Results runNetwork(const Network& network, const at::Tensor& input, c10::IntArrayRef stepStarts,
                   at::TensorList state, at::DimVector stateShape, const Weights<Weight>& weights) {
  const char* op = network.op;
  const bool lstm = network.cell == Cell::lstm;
  const Sizes sizes(network, weights, input.size(-1));
  TORCH_CHECK_VALUE(state.size() == (lstm ? 2 : 1), "jitquant::", op, ": hx must hold two tensors, h and c");
  const int64_t batch = stateShape.back(), width = sizes.outputs * network.directions;
  stateShape.push_back(sizes.outputs);
  Results results{input, copyState(op, state[0], stateShape), {}};
  stateShape.back() = sizes.units;
  if (lstm) results.cellState = copyState(op, state[1], stateShape);

  for (int64_t layer = 0; layer < network.layers; ++layer) {
    const FloatRows source(op, "input", results.output);
    results.output = floatRows(input.sizes(), width).allocate();
    for (int64_t direction = 0; direction < network.directions; ++direction) {
      const int64_t index = layer * network.directions + direction;
      const auto* own = &weights[index * sizes.weightsPerCell];
      runRecurrentLayer<Weight>(
          {.cell = network.cell,
           .inputWeight = own[0].get(),
           .hiddenWeight = own[1].get(),
           .projection = sizes.weightsPerCell == 3 ? own[2].get() : nullptr,
           .stepStarts = stepStarts,
           .reverse = direction == 1,
           .input = source.data,
           .inputStride = source.stride,
           .output = results.output.data_ptr<float>() + direction * sizes.outputs,
           .outputStride = width,
           .hidden = results.hidden.data_ptr<float>() + index * batch * sizes.outputs,
           .cellState = lstm ? results.cellState.data_ptr<float>() + index * batch * sizes.units : nullptr});
    }
  }
  return results;
}

template <class Weight>
Results runSequence(const Network& network, const at::Tensor& input, const OptionalTensor& batchSizes,
                    at::TensorList state, const Weights<Weight>& weights, bool batchFirst) {
  TORCH_CHECK_VALUE(input.dim() == (batchSizes ? 2 : 3), "jitquant::", network.op,
                    ": input must have three dimensions, or two with batch_sizes, but has shape ",
                    input.sizes());
  const bool transposed = batchFirst && !batchSizes;
  const at::Tensor timeMajor = transposed ? input.transpose(0, 1) : input;
  const std::vector<int64_t> starts = findStepStarts(network.op, timeMajor, batchSizes);
  TORCH_CHECK_VALUE(starts.size() > 1, "jitquant::", network.op, ": input must have at least one step");
  Results results = runNetwork(network, timeMajor, starts, state,
                               {network.layers * network.directions, starts[1]}, weights);
  if (transposed) results.output = results.output.transpose(0, 1);
  return results;
}

template <class Weight>
Results runCell(const Network& network, const at::Tensor& input, at::TensorList state,
                const Weights<Weight>& weights) {
  TORCH_CHECK_VALUE(input.dim() == 2, "jitquant::", network.op,
                    ": input must have shape [batch, features], but has ", input.sizes());
  return runNetwork(network, input, {0, input.size(0)}, state, {input.size(0)}, weights);
}

template <class Weight>
void defineOperators(torch::Library& m, const char* suffix, const char* packed) {
  const auto schema = [&](const char* name, const char* before, const char* after) {
    return c10::str(name, suffix, "(Tensor input, ", before, ", ", packed, "[] weights", after);
  };
  const std::string options = ", int num_layers, bool bidirectional, bool batch_first) -> (Tensor, Tensor";
  m.def(schema("lstm", "Tensor? batch_sizes, Tensor[] hx", (options + ", Tensor)").c_str()).c_str(),
        [](const at::Tensor& input, const OptionalTensor& batchSizes, at::TensorList state,
           const Weights<Weight>& weights, int64_t layers, bool bidirectional, bool batchFirst) {
          const Network network{"lstm", Cell::lstm, layers, bidirectional ? 2 : 1};
          const Results results = runSequence(network, input, batchSizes, state, weights, batchFirst);
          return std::tuple(results.output, results.hidden, results.cellState);
        });
  m.def(schema("gru", "Tensor? batch_sizes, Tensor hx", (options + ")").c_str()).c_str(),
        [](const at::Tensor& input, const OptionalTensor& batchSizes, const at::Tensor& state,
           const Weights<Weight>& weights, int64_t layers, bool bidirectional, bool batchFirst) {
          const Network network{"gru", Cell::gru, layers, bidirectional ? 2 : 1};
          const Results results = runSequence(network, input, batchSizes, state, weights, batchFirst);
          return std::tuple(results.output, results.hidden);
        });
  m.def(schema("lstm_cell", "Tensor[] hx", ") -> (Tensor, Tensor)").c_str(),
        [](const at::Tensor& input, at::TensorList state, const Weights<Weight>& weights) {
          const Results results = runCell({"lstm_cell", Cell::lstm}, input, state, weights);
          return std::tuple(results.hidden, results.cellState);
        });
  m.def(schema("gru_cell", "Tensor hx", ") -> Tensor").c_str(),
        [](const at::Tensor& input, const at::Tensor& state, const Weights<Weight>& weights) {
          return runCell({"gru_cell", Cell::gru}, input, state, weights).hidden;
        });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(jitquant, m) {
  registerPackedLinear();
  registerPackedLinearFp16();
  defineOperators<PackedLinear>(m, "", JITQUANT_PACKED_LINEAR);
  defineOperators<PackedLinearFp16>(m, "_fp16", JITQUANT_PACKED_LINEAR_FP16);
}

}  // namespace jitquant::ops
