#include "ops/runtime/scratch.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <array>
#include <bit>

namespace jitquant::ops {
namespace {

// One huge call must not pin its memory for the life of the thread.
constexpr size_t kLargestKept = kReusesMemory ? size_t{32} << 20 : 0;

// A stack, so that nested scopes get the same buffers on every call.
struct Pool {
  struct Buffer {
    c10::DataPtr memory;
    size_t capacity = 0;
  };
  std::array<Buffer, 16> buffers;
  size_t count = 0;
};

thread_local Pool threadPool;

}  // namespace

ScratchBytes::ScratchBytes(size_t size) {
  Pool& pool = threadPool;
  if (pool.count > 0) {
    Pool::Buffer& buffer = pool.buffers[--pool.count];
    memory_ = std::move(buffer.memory);
    capacity_ = buffer.capacity;
  }
  if (memory_ && capacity_ >= size) return;
  memory_.clear();
  capacity_ = size > kLargestKept ? size : std::bit_ceil(std::max<size_t>(size, 64));
  memory_ = c10::GetDefaultCPUAllocator()->allocate(capacity_);
}

ScratchBytes::~ScratchBytes() {
  Pool& pool = threadPool;
  if (capacity_ <= kLargestKept && pool.count < pool.buffers.size()) {
    pool.buffers[pool.count++] = {std::move(memory_), capacity_};
  }
}

}  // namespace jitquant::ops
