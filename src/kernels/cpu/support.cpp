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

void for_parts(int64_t parts, float* total, int64_t size, ParallelFor parallel_for, const PartBody& body) {
  if (total == nullptr) size = 0;
  const Scratch sums((parts - 1) * size);
  const auto sum_of = [&](int64_t part) { return part == 0 || size == 0 ? total : sums.get() + (part - 1) * size; };
  const bool side_by_side = parts % parallel_for.threads() == 0 || parts >= 3 * int64_t{parallel_for.threads()};
  (side_by_side ? parallel_for : kOnThisThread)(parts, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part)
      body(part, side_by_side ? kOnThisThread : parallel_for, sum_of(part));
  });
  if (parts == 1 || size == 0) return;
  parallel_for(size, [&](int64_t begin, int64_t end) {
    for (int64_t part = 1; part < parts; ++part)
      std::transform(total + begin, total + end, sum_of(part) + begin, total + begin, std::plus());
  });
}

}  // namespace flashcaps::kernels
