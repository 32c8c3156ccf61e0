#include "tasks/thresholds.h"

#include <cmath>

namespace flashcaps::tasks {

int64_t images_needed_for(double share) {
  return std::max<int64_t>(1, static_cast<int64_t>(std::ceil(share / (1 - share) - 1e-6)));
}

double threshold_for(const Outcomes& held_out, int64_t label, bool is_sensitivity, double wanted, int64_t units) {
  // Wider than the rounding by which an image's probability differs from batch to batch.
  constexpr double kMargin = 1e-5;
  std::vector<double> side;  // The images that must pass, or those that must not; the easiest first.
  for (int64_t image = 0; image < held_out.size(); ++image) {
    if (held_out.has(image, label) == is_sensitivity) side.push_back(held_out.probability(image, label));
  }
  std::ranges::sort(side);
  if (is_sensitivity) std::ranges::reverse(side);
  const double share = wanted * (1 + 1 / static_cast<double>(units));
  const auto needed = static_cast<size_t>(std::ceil(share * static_cast<double>(side.size()) - 1e-9));
  const double last = side[std::clamp<size_t>(needed, 1, side.size()) - 1];
  return is_sensitivity ? last * (1 - kMargin) : std::min(1.0, last * (1 + kMargin));
}

}  // namespace flashcaps::tasks
