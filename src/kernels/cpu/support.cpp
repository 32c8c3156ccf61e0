#include "kernels/cpu/support.h"

#include <sys/mman.h>

namespace flashcaps::kernels {

// Aligned by hand, because glibc's aligned allocations leave fragments that keep a freed block from being reused.
Scratch::Scratch(int64_t count) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = count * sizeof(float);
  const size_t alignment = bytes >= 2 * kHugePage ? kHugePage : 64;
  size_t room = bytes + alignment;
  block_ = std::make_unique_for_overwrite<char[]>(room);
  void* start = block_.get();
  data_ = static_cast<float*>(std::align(alignment, bytes, start, room));
  // Faulting in small pages would take as long as the arithmetic. It is only advice, so a failure does no harm.
  if (alignment == kHugePage) madvise(data_, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

Scratch Scratch::zeros(int64_t count) {
  Scratch scratch(count);
  std::fill_n(scratch.get(), count, 0.0F);
  return scratch;
}

}  // namespace flashcaps::kernels
