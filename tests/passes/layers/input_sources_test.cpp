#include "passes/layers/input_sources.h"

#include "passes/support/stages.h"

namespace jitquant::passes {
namespace {

// Asks about a convolution of `input`, where `y` is the result of another.
template <class Answer>
Answer ofReader(Answer (*ask)(Node*), const std::string& input) {
  const GraphPtr graph =
      forwardOf(fuseConvBn(convModel("y = self.conv(x)\nreturn self.conv(" + input + ")")));
  Node* layer = graph->outputs().front()->node();
  return ask(layer);
}

TEST(SourceOfInput, NamesTheOpBeforeAConvolution) {
  const std::map<std::string, InputSource> sources{
      {"y", InputSource::Other},
      {"y.relu()", InputSource::Other},
      {"torch.silu(y)", InputSource::Activation},
      {"y * x", InputSource::Gate},
      {"y * self.w", InputSource::Other},
      {"torch.cat([x, y])", InputSource::Cat},
      {"y.mean([2, 3], True)", InputSource::Pool},
      {"self.conv(y.mean([2, 3], True)).relu()", InputSource::Pool}};
  for (const auto& [input, source] : sources) EXPECT_EQ(ofReader(sourceOfInput, input), source) << input;
}

TEST(ExclusiveProducer, LooksOnlyThroughClampsAboutZero) {
  for (const char* input : {"y", "y.relu()", "y.clamp(-1, 6)"})
    EXPECT_NE(ofReader(exclusiveProducer, input), nullptr) << input;
  for (const char* input : {"x", "y.tanh()", "y.clamp(1, 6)"})
    EXPECT_EQ(ofReader(exclusiveProducer, input), nullptr) << input;
}

TEST(EndsEpilogue, NeedsTheActivationOfAConvolution) {
  EXPECT_TRUE(ofReader(endsEpilogue, "y.tanh()"));
  EXPECT_FALSE(ofReader(endsEpilogue, "y.relu()") || ofReader(endsEpilogue, "x.tanh()"));
}

}  // namespace
}  // namespace jitquant::passes
