#include "eval/thresholds.h"

#include <ATen/ATen.h>

namespace flashcaps::eval {
namespace {

// A logistic regression for each column, by Newton's method, drawn towards `prior`. x and y [N,K], prior [2,K] or [2,1]
// -> slopes and biases [2,K]
at::Tensor fit_logistic(const at::Tensor& x, const at::Tensor& y, const at::Tensor& prior, double pull) {
  constexpr int kSteps = 20;
  at::Tensor fit = prior.expand({2, x.size(1)});
  for (int step = 0; step < kSteps; ++step) {
    const at::Tensor p = (x * fit[0] + fit[1]).sigmoid();
    const at::Tensor curvature = p * (1 - p);
    const at::Tensor gradient = at::stack({((p - y) * x).sum(0), (p - y).sum(0)}) + pull * (fit - prior);
    const at::Tensor xx = (curvature * x * x).sum(0) + pull, x1 = (curvature * x).sum(0),
                     ones = curvature.sum(0) + pull;
    const at::Tensor move =
        at::stack({ones * gradient[0] - x1 * gradient[1], xx * gradient[1] - x1 * gradient[0]}) / (xx * ones - x1 * x1);
    // A full step overshoots where the probabilities are nearly certain.
    fit = fit - move / (move.abs().amax(0) / 2).clamp_min(1);
  }
  return fit;
}

}  // namespace

// A label with few held-out images keeps near the fit of all labels together.
void fit_each_label(store::Calibration& calibration, const at::Tensor& logits, const at::Tensor& labels) {
  constexpr double kLeastSlope = 0.05;  // So that no label's ranking is turned round.
  const at::Tensor y = labels.to(at::kCPU, at::kFloat);
  const auto [spread, centre] = at::std_mean(logits.cpu(), false);
  const at::Tensor x = (logits.cpu() - centre) / (spread + 1e-9);
  const at::Tensor common = fit_logistic(x.view({-1, 1}), y.view({-1, 1}), x.new_zeros({2, 1}), 0.05);
  const at::Tensor fit = fit_logistic(x, y, common, 0.5);
  const at::Tensor slopes = fit[0].clamp_min(kLeastSlope) / (spread + 1e-9);
  calibration.platt = at::stack({slopes, fit[1] - slopes * centre}).to(logits.device());
  // For calibrated probabilities, F1 is greatest at a threshold of half that greatest F1 (Lipton et al., 2014). This
  // follows the luck of a few images far less than the best cut itself does.
  const at::Tensor hits = y.gather(0, x.argsort(0, true)).cumsum(0);
  const at::Tensor best_f1 = (2 * hits / (y.sum(0) + at::arange(1, y.size(0) + 1, y.options()).unsqueeze(1))).amax(0);
  calibration.thresholds = at::where(y.sum(0) > 0, (best_f1 / 2).clamp_min(0.1), 0.5).to(logits.options());
}

int64_t images_needed_for(double share) {
  return std::max<int64_t>(1, static_cast<int64_t>(std::ceil(share / (1 - share) - 1e-6)));
}

double threshold_for(const tasks::Outcomes& held_out, int64_t label, bool is_sensitivity, double wanted,
                     int64_t units) {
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

}  // namespace flashcaps::eval
