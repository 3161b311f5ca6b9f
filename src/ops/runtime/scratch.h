#pragma once

#include <c10/core/Allocator.h>

#include <cstddef>
#include <cstdint>

namespace jitquant::ops {

// Uninitialized working memory, aligned to a cache line, that goes back to a pool of the calling
// thread at the end of its scope. Once warm, an operator allocates nothing but its output.
class ScratchBytes {
 public:
  explicit ScratchBytes(size_t size);
  ~ScratchBytes();
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;

  void* get() const { return memory_.get(); }

 private:
  c10::DataPtr memory_;
  size_t capacity_ = 0;
};

template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : bytes_(count * sizeof(T)) {}

  T* data() const { return static_cast<T*>(bytes_.get()); }

 private:
  ScratchBytes bytes_;
};

}  // namespace jitquant::ops
