#include "ops/dynamic/recurrent_layer.h"

#include "kernels/recurrent.h"
#include "ops/dynamic/linear_dynamic.h"
#include "ops/runtime/active_isa.h"
#include "ops/runtime/team.h"
#include "ops/weights/packed_linear_fp16.h"

namespace jitquant::ops {
namespace {

// Rows in the form in which a kind of weight multiplies them.
template <class Weight>
class StepRows;

template <>
class StepRows<PackedLinear> {
 public:
  static constexpr int64_t kWeightBytes = 1;

  StepRows(int64_t rows, int64_t features) : features_(features), rows_(rows, features) {}

  void set(int64_t row, const float* values) const {
    quantizeRows({values}, 1, features_, {}, rows_.rows().from(row));
  }

  void multiply(const PackedLinear& weight, const kernels::FloatOutput& output,
                const kernels::OutputBlock& block) const {
    multiplyRows(rows_.rows(), weight, output, block);
  }

 private:
  int64_t features_;
  ScratchRows rows_;
};

template <>
class StepRows<PackedLinearFp16> {
 public:
  static constexpr int64_t kWeightBytes = 2;

  StepRows(int64_t rows, int64_t features) : features_(features), rows_(rows * features) {}

  void set(int64_t row, const float* values) const {
    std::copy_n(values, features_, rows_.data() + row * features_);
  }

  void multiply(const PackedLinearFp16& weight, const kernels::FloatOutput& output,
                const kernels::OutputBlock& block) const {
    weight.multiply(rows_.data(), features_, output, block);
  }

 private:
  int64_t features_;
  Scratch<float> rows_;
};

// The members of a team divide each multiply by columns, so that each keeps its slice of the weights in
// its own cache, and divide everything else by rows. Inputs are multiplied for a span of steps at once.
template <class Weight>
class LayerRun {
 public:
  explicit LayerRun(const RecurrentLayer<Weight>& layer)
      : layer_(layer),
        steps_(std::ssize(layer.stepStarts) - 1),
        batch_(layer.stepStarts[1]),
        gates_(layer.hiddenWeight->outFeatures()),
        units_(gates_ / (layer.cell == Cell::lstm ? 4 : 3)),
        features_(layer.hiddenWeight->inFeatures()),
        spanSteps_(std::clamp<int64_t>(kSpanRows / batch_, 1, steps_)),
        inputs_(spanSteps_ * batch_, layer.inputWeight->inFeatures()),
        hidden_(batch_, features_),
        unprojected_(layer.projection ? batch_ : 0, units_),
        fromInput_(spanSteps_ * batch_ * gates_),
        fromHidden_(batch_ * gates_) {}

  int64_t teamSize() const {
    // A byte of weights takes about as long to load as to multiply by two rows.
    constexpr int64_t kByteCost = 8;
    const int64_t stepBytes =
        gates_ * features_ * StepRows<Weight>::kWeightBytes * kernels::divideUp(batch_, 2);
    return std::min(threadsFor(stepBytes * kByteCost), kernels::divideUp(gates_, kernels::kPanelColumns));
  }

  void run(TeamMember& member) const {
    forEachOwnRow(member, batch_, [&](int64_t row) { hidden_.set(row, layer_.hidden + row * features_); });
    for (int64_t done = 0; done < steps_; done += spanSteps_) {
      const int64_t count = std::min(spanSteps_, steps_ - done);
      const int64_t first = layer_.reverse ? steps_ - done - count : done;
      const int64_t firstRow = layer_.stepStarts[first], rows = layer_.stepStarts[first + count] - firstRow;
      forEachOwnRow(member, rows, [&](int64_t row) {
        inputs_.set(row, layer_.input + (firstRow + row) * layer_.inputStride);
      });
      member.waitForAll();
      multiply(member, inputs_, rows, *layer_.inputWeight, {fromInput_.data(), gates_});
      for (int64_t i = 0; i < count; ++i)
        runStep(member, layer_.reverse ? first + count - 1 - i : first + i, firstRow);
    }
  }

 private:
  static constexpr int64_t kSpanRows = 96;

  template <class Body>
  static void forEachOwnRow(const TeamMember& member, int64_t rows, const Body& body) {
    const Range own = partOf(rows, 1, member.size, member.index);
    for (int64_t row = own.begin; row < own.end; ++row) body(row);
  }

  // `backwards` takes the member's slice in pieces from its end.
  static void multiply(const TeamMember& member, const StepRows<Weight>& operand, int64_t rows,
                       const Weight& weight, const kernels::FloatOutput& output, bool backwards = false) {
    constexpr int64_t kPieceBytes = 128 << 10;
    const Range own = partOf(weight.outFeatures(), kernels::kPanelColumns, member.size, member.index);
    const int64_t bytes = own.size() * weight.inFeatures() * StepRows<Weight>::kWeightBytes;
    const int64_t pieces = backwards ? kernels::divideUp(bytes, kPieceBytes) : 1;
    for (int64_t piece = pieces - 1; piece >= 0; --piece) {
      const Range columns = partOf(own.size(), kernels::kPanelColumns, pieces, piece);
      operand.multiply(weight, output, {0, rows, own.begin + columns.begin, own.begin + columns.end});
    }
  }

  void runStep(TeamMember& member, int64_t step, int64_t spanRow) const {
    const int64_t firstRow = layer_.stepStarts[step], rows = layer_.stepStarts[step + 1] - firstRow;
    float* output = layer_.output + firstRow * layer_.outputStride;
    const auto keepHidden = [&](int64_t row) {
      hidden_.set(row, output + row * layer_.outputStride);
      std::copy_n(output + row * layer_.outputStride, features_, layer_.hidden + row * features_);
    };
    // Every other step starts with the weights used last, which are cached even if not all of them fit.
    multiply(member, hidden_, rows, *layer_.hiddenWeight, {fromHidden_.data(), gates_}, step % 2 == 1);
    member.waitForAll();

    const bool lstm = layer_.cell == Cell::lstm;
    const auto applyGates = lstm ? JITQUANT_DISPATCH(activeIsa(), kernels::lstmStep)
                                 : JITQUANT_DISPATCH(activeIsa(), kernels::gruStep);
    forEachOwnRow(member, rows, [&](int64_t row) {
      const Scratch<float> wide(layer_.projection ? units_ : 0);
      applyGates({.fromInput = fromInput_.data() + (firstRow - spanRow + row) * gates_,
                  .fromHidden = fromHidden_.data() + row * gates_,
                  .state = (lstm ? layer_.cellState : layer_.hidden) + row * units_,
                  .hidden = layer_.projection ? wide.data() : output + row * layer_.outputStride,
                  .units = units_});
      layer_.projection ? unprojected_.set(row, wide.data()) : keepHidden(row);
    });
    member.waitForAll();
    if (!layer_.projection) return;

    multiply(member, unprojected_, rows, *layer_.projection, {output, layer_.outputStride});
    member.waitForAll();
    forEachOwnRow(member, rows, keepHidden);
    member.waitForAll();
  }

  const RecurrentLayer<Weight>& layer_;
  int64_t steps_, batch_, gates_, units_, features_, spanSteps_;
  StepRows<Weight> inputs_, hidden_, unprojected_;
  Scratch<float> fromInput_, fromHidden_;
};

}  // namespace

template <class Weight>
void runRecurrentLayer(const RecurrentLayer<Weight>& layer) {
  if (layer.stepStarts.back() == 0) return;
  const LayerRun<Weight> run(layer);
  TeamMember::runTeam(run.teamSize(), [&](TeamMember member) { run.run(member); });
}

template void runRecurrentLayer(const RecurrentLayer<PackedLinear>&);
template void runRecurrentLayer(const RecurrentLayer<PackedLinearFp16>&);

}  // namespace jitquant::ops
