#include "search/nearest.h"

#include <ATen/ATen.h>

#include "ops/support.h"

namespace flashcaps::search {

std::vector<Neighbor> nearest(const at::Tensor& query, const at::Tensor& vectors, int64_t count) {
  const int64_t dims = vectors.size(1);
  TORCH_CHECK(query.numel() == dims, "the query has ", query.numel(), " values, and the embedding ", dims);
  const float* wanted = query.const_data_ptr<float>();
  const float* rows = vectors.const_data_ptr<float>();
  std::vector<Neighbor> all(vectors.size(0));
  // Differences, in float64: the faster |a|² + |b|² - 2ab loses the order of near duplicates to rounding.
  ops::parallel_for(std::ssize(all), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      double sum = 0;
      for (int64_t dim = 0; dim < dims; ++dim) {
        const double difference = static_cast<double>(rows[row * dims + dim]) - wanted[dim];
        sum += difference * difference;
      }
      all[row] = {row, std::isnan(sum) ? INFINITY : std::sqrt(sum)};
    }
  });
  const auto last = all.begin() + std::min(count, std::ssize(all));
  std::ranges::partial_sort(all, last, {}, [](const Neighbor& of) { return std::pair(of.distance, of.index); });
  return {all.begin(), last};
}

}  // namespace flashcaps::search
