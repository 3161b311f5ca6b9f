// Keeps count, for the calling thread, of the samples that some convolution ran with other scales than the
// calibrated ones. jitquant::count_refits reads the count, and starts it again.
#pragma once

#include <cstdint>

namespace jitquant::ops {

// A convolution has run a batch of this size.
void noteSamples(int64_t count);
// For a sample of that batch.
void noteRefit(int64_t sample);

}  // namespace jitquant::ops
