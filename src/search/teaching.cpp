#include "search/teaching.h"

#include <ATen/ATen.h>

#include <queue>

#include "ops/conv2d/inference.h"

namespace flashcaps::search {

std::vector<int64_t> most_teaching(const at::Tensor& candidates, const at::Tensor& doubts, const at::Tensor& labelled,
                                   int64_t count) {
  const at::Tensor likeness = ops::matrix_product(candidates, candidates.t(), true);
  at::Tensor covered = ops::linear(candidates, labelled).amax(1).clamp_min(0);
  const auto gain_of = [&](int64_t image) { return (likeness[image] - covered).relu_().dot(doubts).item<float>(); };

  // Gains only fall, so one that still leads after it is brought up to date is the best.
  std::priority_queue<std::pair<float, int64_t>> gains;
  for (int64_t image = 0; image < candidates.size(0); ++image) gains.emplace(gain_of(image), image);
  std::vector<int64_t> chosen;
  while (!gains.empty() && std::ssize(chosen) < count) {
    const int64_t image = gains.top().second;
    gains.pop();
    if (const float gain = gain_of(image); !gains.empty() && gain < gains.top().first) {
      gains.emplace(gain, image);
      continue;
    }
    chosen.push_back(image);
    covered = at::maximum(covered, likeness[image]);
  }
  return chosen;
}

}  // namespace flashcaps::search
