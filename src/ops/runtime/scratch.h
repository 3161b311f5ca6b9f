#pragma once

#include <c10/core/Allocator.h>

#include <cstddef>
#include <cstdint>

namespace jitquant::ops {

// AddressSanitizer sees the end of a buffer, and its release, only if each is an allocation of its own.
#ifdef JITQUANT_SANITIZE
inline constexpr bool kReusesMemory = false;
#else
inline constexpr bool kReusesMemory = true;
#endif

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
