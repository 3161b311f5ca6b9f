// Small layers for trace.py. `layers NAME` runs one between two calls of mark() and prints its amount of
// work. Without a name, it lists them. The data is all zeros, on which no branch of a kernel depends.
#include <cstdio>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/add.h"
#include "kernels/conv.h"
#include "kernels/depthwise.h"
#include "kernels/linear_fp16.h"
#include "kernels/linear_rows.h"
#include "kernels/quantize.h"
#include "kernels/table.h"

using namespace jitquant::kernels;

extern "C" [[gnu::noinline]] void mark() { asm volatile(""); }

namespace {

constexpr int kSize = 1 << 18;
constexpr int64_t kElements = 4096;
uint8_t input[kSize], output[kSize];
int8_t weights[kSize];
uint16_t halves[kSize];
int32_t integers[kSize];
float floats[kSize], results[kSize];
RowParams rowParams[kSize];

const Isa isa = fastestIsa();
// Packing chooses it, so the choice is no part of a trace.
const TileInfo* const tile = JITQUANT_DISPATCH(isa, chooseTile)({weights, 128, 512, 512});
const ColumnParameters kColumns{floats, floats, integers};
const Epilogue kToBytes{.bytes = output, .low = 0, .high = 255, .plain = true};

// Each returns its count of multiplies, or else of elements.
int64_t pointwise(int64_t pixels, int64_t inputs, int64_t outputs) {
  const int64_t offset = 0;
  const ConvArgs args{.input = input,
                      .grid = {{1, 1, pixels}, {0, 0, inputs}},
                      .segmentOffsets = &offset,
                      .pixelEnd = pixels,
                      .columnEnd = outputs,
                      .outputStride = outputs,
                      .epilogue = kToBytes};
  JITQUANT_DISPATCH(isa, convolve)(args, {kColumns, weights, outputs, inputs, tile});
  return pixels * inputs * outputs;
}

int64_t dynamicLinear(int64_t rows, int64_t inputs, int64_t outputs) {
  JITQUANT_DISPATCH(isa, linearRows)({input, inputs, rowParams}, {kColumns, weights, outputs, inputs, tile},
                                     {results, outputs}, {0, rows, 0, outputs}, nullptr);
  return rows * inputs * outputs;
}

int64_t fp16Linear(int64_t rows, int64_t inputs, int64_t outputs) {
  JITQUANT_DISPATCH(isa, linearFp16)(floats, inputs, {halves, floats, inputs}, {results, outputs},
                                     {0, rows, 0, outputs});
  return rows * inputs * outputs;
}

int64_t depthwise(int64_t size, int64_t stride) {
  constexpr int64_t kSide = 28, kRows = 8, kChannels = 32;
  const SlidingDepthwiseArgs::Axis axis{kSide * stride, kSide, stride, size / 2};
  const SlidingDepthwiseArgs args{
      .input = input, .height = axis, .width = axis, .rowEnd = kRows, .epilogue = kToBytes, .size = size};
  JITQUANT_DISPATCH(isa, slideDepthwise)(args, {kColumns, weights, {kChannels, size * roundUp(size, 4)}});
  return kRows * kSide * kChannels * size * size;
}

int64_t addBytes() {
  JITQUANT_DISPATCH(isa, add)(input, 1, 0, {.bytes = output, .residualBytes = input, .low = 0, .high = 255},
                              0, kElements);
  return kElements;
}

int64_t quantizeFloats() {
  JITQUANT_DISPATCH(isa, quantize)(floats, {floats, integers}, output, kElements);
  return kElements;
}

int64_t lookUpBytes() {
  JITQUANT_DISPATCH(isa, applyTable)(input, input, output, kElements);
  return kElements;
}

}  // namespace

int main(int count, char** arguments) {
  const std::vector<std::pair<std::string, std::function<int64_t()>>> layers{
      {"conv, 24 pixels, 512 to 32", [] { return pointwise(24, 512, 32); }},
      {"conv, 96 pixels, 32 to 64", [] { return pointwise(96, 32, 64); }},
      {"dynamic linear, 24 rows, 512 to 32", [] { return dynamicLinear(24, 512, 32); }},
      {"dynamic linear, 1 row, 512 to 128", [] { return dynamicLinear(1, 512, 128); }},
      {"fp16 linear, 30 rows, 256 to 16", [] { return fp16Linear(30, 256, 16); }},
      {"fp16 linear, 1 row, 256 to 128", [] { return fp16Linear(1, 256, 128); }},
      {"depthwise 3x3", [] { return depthwise(3, 1); }},
      {"depthwise 3x3, stride 2", [] { return depthwise(3, 2); }},
      {"depthwise 5x5", [] { return depthwise(5, 1); }},
      {"add", addBytes},
      {"quantize", quantizeFloats},
      {"table", lookUpBytes}};
  for (const auto& [name, run] : layers) {
    if (count < 2) {
      std::puts(name.c_str());
    } else if (name == arguments[1]) {
      mark();
      const int64_t work = run();
      mark();
      std::printf("%s %lld\n", isaName(isa), static_cast<long long>(work));
    }
  }
}
