#include "kernels/attention.h"

#include "kernels/simd/float_tile.h"
#include "kernels/simd/softmax.h"
#include "kernels/vec/zip.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int64_t kWidth = kFloatTileColumns;

// The parts of the scratch memory, in floats. Keys, and all but a few values, are copied even where their
// layout would do, as the rows of a merged projection fall on few cache sets.
struct Layout {
  int64_t valueStride;
  int64_t values, scores, queries, end;  // offsets; the keys come first, as [panel][feature][kWidth]

  explicit Layout(const AttentionHead& head)
      : valueStride(roundUp(head.valueFeatures, kLanes)),
        values(roundUp(head.keys, kWidth) * head.keyFeatures),
        scores(values + head.keys * valueStride),
        queries(scores + kQueryBlock * scoreStride(head.keys)),
        end(queries + kQueryBlock * head.keyFeatures) {}
};

void packKeys(const AttentionHead& head, int64_t keys, float* packed) {
  for (int64_t first = 0; first < keys; first += kLanes) {
    float* target = packed + first / kWidth * kWidth * head.keyFeatures + first % kWidth;
    forEachVector(head.keyFeatures, [&](int64_t feature, int count) {
      F32 square[kLanes];
      JITQUANT_UNROLL for (int i = 0; i < kLanes; ++i) square[i] =
          loadSome(head.key[atMost(first + i, keys - 1)] + feature, count);
      zip<1, kLanes, __builtin_ctz(kLanes)>(square);
      for (int i = 0; i < count; ++i) store(target + (feature + i) * kWidth, square[i]);
    });
  }
}

void packValues(const AttentionHead& head, int64_t keys, StridedRows<float> packed) {
  for (int64_t key = 0; key < keys; ++key) {
    const float* source = head.value[key];
    forEachVector(head.valueFeatures,
                  [&](int64_t i, int count) { store(packed[key] + i, loadSome(source + i, count)); });
  }
}

// product = a b, for at most one panel of columns, rounded up to whole vectors.
void multiply(StridedRows<const float> a, int64_t rows, StridedRows<const float> b, int64_t depth,
              int64_t columns, StridedRows<float> product) {
  for (int64_t row = 0; row < rows;) {
    const int height = nextTileRows(rows - row, kFloatTileRows);
    withCount<kFloatTileRows>(height, [&](auto tileRows) {
      withCount<kFloatTileVectors>(divideUp(columns, kLanes), [&](auto vectors) {
        multiplyFloatTile<decltype(tileRows)::value, vectors>(a[row], a.stride, b.data, b.stride, depth,
                                                              product[row], product.stride);
      });
    });
    row += height;
  }
}

// Few values stay in the cache wherever they lie.
bool readsValuesInPlace(const AttentionHead& head) {
  constexpr int64_t kMostKeys = 40;
  return head.keys <= kMostKeys && head.valueFeatures % kLanes == 0;
}

void pack(const AttentionHead& head, int64_t keys, float* scratch) {
  const Layout layout(head);
  packKeys(head, keys, scratch);
  if (!readsValuesInPlace(head)) packValues(head, keys, {scratch + layout.values, layout.valueStride});
}

// Turns up to kLanes rows of scores into weights, and gives the factors that normalize them.
F32 weighScores(const AttentionHead& head, const int64_t* queries, int count, int64_t keys,
                StridedRows<float> scores) {
  F32 parts[kLanes];
  for (int r = 0; r < kLanes; ++r)
    parts[r] = r < count ? maskScores(head, queries[r], keys, head.scale, scores[r]) : F32{};
  float largest[kLanes];
  store(largest, reduceRows(parts, kMax));
  for (int r = 0; r < count; ++r) {
    prefetchToken(head, queries[r]);
    float* weights = scores[r];
    parts[r] = exponentiate(weights, keys, largest[r], [&](int64_t i, F32 v) { store(weights + i, v); });
  }
  return 1.F / atLeast(reduceRows(parts, kSum), splat(1.F));
}

// Row r of `queries` is the head's query indices[r].
void attendBlock(const AttentionHead& head, StridedRows<const float> queries, const int64_t* indices,
                 int64_t rows, int64_t keys, float* scratch) {
  const Layout layout(head);
  const StridedRows<float> scores{scratch + layout.scores, scoreStride(head.keys)};
  for (int64_t key = 0; key < keys; key += kWidth) {
    multiply(queries, rows, {scratch + key * head.keyFeatures, kWidth}, head.keyFeatures, keys - key,
             {scores.data + key, scores.stride});
  }
  float normalizers[roundUp(kQueryBlock, kLanes)];
  for (int64_t r = 0; r < rows; r += kLanes)
    store(normalizers + r,
          weighScores(head, indices + r, stepCount(rows - r, kLanes), keys, {scores[r], scores.stride}));

  const StridedRows<const float> values =
      readsValuesInPlace(head) ? head.value
                               : StridedRows<const float>{scratch + layout.values, layout.valueStride};
  for (int64_t feature = 0; feature < head.valueFeatures; feature += kWidth) {
    const int64_t columns = atMost(head.valueFeatures - feature, kWidth);
    alignas(64) float mixed[kQueryBlock * kWidth];
    multiply({scores.data, scores.stride}, rows, {values.data + feature, values.stride}, keys, columns,
             {mixed, kWidth});
    for (int64_t r = 0; r < rows; ++r) {
      float* target = head.output[indices[r]] + feature;
      forEachVector(columns, [&](int64_t i, int count) {
        storeSome(target + i, load<F32>(mixed + r * kWidth + i) * normalizers[r], count);
      });
    }
  }
}

int64_t endOfSights(const MaskSurvey& survey, const int32_t* queries, int64_t count) {
  int32_t end = 0;
  for (int64_t i = 0; i < count; ++i) end = atLeast(end, survey.sights[queries[i]].end);
  return end;
}

}  // namespace

template <>
int64_t attentionScratchFloats<kIsa>(const AttentionHead& head) {
  return Layout(head).end;
}

template <>
void attend<kIsa>(const AttentionHead& head, int64_t queryBegin, int64_t queryEnd, float* scratch) {
  pack(head, keysSeen(head, queryEnd), scratch);
  for (int64_t first = queryBegin; first < queryEnd; first += kQueryBlock) {
    const int64_t rows = atMost(queryEnd - first, kQueryBlock);
    int64_t indices[kQueryBlock];
    for (int64_t r = 0; r < kQueryBlock; ++r) indices[r] = first + r;
    attendBlock(head, {head.query[first], head.query.stride}, indices, rows, keysSeen(head, first + rows),
                scratch);
  }
}

template <>
void attendListed<kIsa>(const AttentionHead& head, const MaskSurvey& survey, const int32_t* queries,
                        int64_t count, float* scratch) {
  pack(head, endOfSights(survey, queries, count), scratch);
  const StridedRows<float> gathered{scratch + Layout(head).queries, head.keyFeatures};
  for (int64_t first = 0; first < count; first += kQueryBlock) {
    const int64_t rows = atMost(count - first, kQueryBlock);
    int64_t indices[kQueryBlock];
    for (int64_t r = 0; r < rows; ++r) {
      indices[r] = queries[first + r];
      const float* source = head.query[indices[r]];
      forEachVector(head.keyFeatures, [&](int64_t i, int lanes) {
        storeSome(gathered[r] + i, loadSome(source + i, lanes), lanes);
      });
    }
    attendBlock(head, {gathered.data, gathered.stride}, indices, rows,
                endOfSights(survey, queries + first, rows), scratch);
  }
}

}  // namespace jitquant::kernels
