// What holds for every form of an op, whether or not it has a record in the op table.
#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// How the rank of a result follows from the op's inputs. That of an elementwise op needs no rule.
enum class RankRule : uint8_t {
  Unknown,
  One,
  Same,  // as the first input's
  OneMore,
  OneLess,
  OfShape,    // the length of the list that is the second input
  OfIndices,  // one more than theirs
  OfLinear,   // the input's, if the weight is a matrix
  OfAttention,
};

struct OpTraits {
  RankRule rank = RankRule::Unknown;
  // A product for which there is no kernel, though one of its factors may be a stored weight.
  bool isOtherProduct = false;
  // It has the arguments `p` and `train`.
  bool isDropout = false;
  // Part of the path that torch's transformer modules take only in eval mode.
  bool isFastPath = false;
  // The strides of its inputs can reach those of its results, but not their values.
  bool passesStridesOn = false;
  // It only changes the order of a tensor's dimensions.
  bool permutes = false;
  // The input whose memory its result may share, though its schema does not say so.
  std::optional<size_t> hiddenAlias = std::nullopt;

  // ---- of jitquant's operators
  // Its result is float32, unless it is a static layer that is given a scale.
  bool givesFloat32 = false;
  // It refuses any `x` but float32.
  bool demandsFloat32 = false;
  // It takes `x` as uint8, or as float32 which it rounds with the same parameters.
  bool isStaticLayer = false;
};

const OpTraits& traitsOf(const Node* node);

}  // namespace jitquant::passes
