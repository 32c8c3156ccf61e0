#include "data/plot.h"

#include <ATen/ATen.h>

namespace flashcaps::data {

at::Tensor lines_of(const at::Tensor& signal) {
  constexpr int64_t kMostChannels = 4;
  constexpr int64_t kMargin = 2;
  const auto [height, width] = kPlotSize;
  at::Tensor values = signal.slice(0, 0, kMostChannels).cpu().to(at::kFloat);
  if (values.size(2) < width) values = at::upsample_linear1d(values, {width}, true);
  const int64_t strip = height / values.size(0);
  const at::Tensor top = values.amax(2, true), span = top - values.amin(2, true);
  const at::Tensor rows = kMargin + (strip - 1 - 2 * kMargin) * at::where(span > 0, (top - values) / span, 0.5);
  // A column spans its own values and the last one before them, which joins the line up.
  const at::Tensor before = at::cat({rows.slice(2, 0, 1), rows.slice(2, 0, -1)}, 2);
  const auto most = [&](const at::Tensor& of) { return std::get<0>(at::adaptive_max_pool1d(of, {width})).round(); };
  const at::Tensor each = at::arange(strip, at::kFloat).unsqueeze(1);
  return ((each >= -most(-at::minimum(rows, before))) & (each <= most(at::maximum(rows, before))))
      .flatten(0, 1)
      .to(at::kFloat);
}

at::Tensor as_shown(const at::Tensor& images) {
  if (images.size(-2) != 1) return images;
  if (images.dim() == 3) return (0.95 - 0.8 * lines_of(images)).unsqueeze(0);
  std::vector<at::Tensor> each = images.unbind();
  std::ranges::transform(each, each.begin(), as_shown);
  return at::stack(each);
}

}  // namespace flashcaps::data
