#include "report/pictures.h"

#include <ATen/ATen.h>
#include <glib.h>

#include "data/plot.h"
#include "io/image.h"

namespace flashcaps::report {
namespace {

constexpr int64_t kMostSide = 96;

// images [count,channels,height,width] -> grey or RGB, and no larger than the page shows them.
at::Tensor thumbnails(const at::Tensor& images, int64_t most_side = kMostSide) {
  at::Tensor shown = data::as_shown(images);
  shown = (shown.size(1) == 3 ? shown : shown.mean(1, true)).cpu();
  const int64_t side = std::max(shown.size(2), shown.size(3));
  // Shrinking would blur a plot's thin lines.
  if (side <= most_side || ImageSize{shown.size(2), shown.size(3)} == data::kPlotSize) return shown;
  const auto shrunk = [&](int axis) { return std::max<int64_t>(1, shown.size(axis) * most_side / side); };
  return at::_upsample_bilinear2d_aa(shown, {shrunk(2), shrunk(3)}, false);
}

// planes [1 or 3,height,width] in 0..1
std::string as_url(const at::Tensor& planes, bool is_photograph = false) {
  const at::Tensor pixels = (255 * planes.clamp(0, 1)).round().to(at::kByte).permute({1, 2, 0});
  return is_photograph ? "data:image/jpeg;base64," + base64(io::encode_jpeg(pixels))
                       : "data:image/png;base64," + base64(io::encode_png(pixels));
}

// [H,W] in 0..1 -> [3,H,W]. Brightness rises throughout, so the order survives colour blindness.
at::Tensor coloured(const at::Tensor& shares) {
  const auto rgb = [](float red, float green, float blue) { return at::tensor({red, green, blue}).view({3, 1, 1}); };
  const at::Tensor lower = at::lerp(rgb(0.04, 0.04, 0.28), rgb(0.80, 0.22, 0.40), (2 * shares).clamp_max(1));
  return at::lerp(lower, rgb(1.0, 0.95, 0.35), (2 * shares - 1).clamp_min(0));
}

}  // namespace

std::string picture(const at::Tensor& image) { return as_url(thumbnails(image.unsqueeze(0))[0]); }

std::string photograph(const at::Tensor& image, int64_t most_side) {
  const at::Tensor shown = thumbnails(image.unsqueeze(0), most_side)[0];
  return as_url(shown, std::max(shown.size(1), shown.size(2)) > 64);
}

std::string base64(std::string_view bytes) {
  const std::unique_ptr<char, void (*)(void*)> text(
      g_base64_encode(reinterpret_cast<const guchar*>(bytes.data()), bytes.size()), g_free);
  return text.get();
}

std::string strip(const at::Tensor& images) { return as_url(at::cat(thumbnails(images).unbind(), 2)); }

at::Tensor overlaid(const at::Tensor& image, const at::Tensor& map) {
  if (image.size(1) == 1) {
    const at::Tensor along_time =
        at::upsample_nearest2d(map.cpu().unsqueeze(0).unsqueeze(0), {data::kPlotSize.height, data::kPlotSize.width});
    // The lines are white on the dark end of the colours, and black on the bright one.
    return at::lerp(coloured(along_time[0][0]), (along_time[0] < 0.6).to(at::kFloat), data::lines_of(image));
  }
  const at::Tensor grey = image.mean(0).clamp(0, 1);
  return at::lerp(coloured(at::upsample_bilinear2d(map.unsqueeze(0).unsqueeze(0), grey.sizes(), false)[0][0]), grey,
                  0.35);
}

// A tick parts it at each quarter.
at::Tensor legend(int64_t width) {
  constexpr int64_t kHeight = 12;
  at::Tensor bar = coloured(at::linspace(0, 1, width, at::kFloat).repeat({kHeight, 1}));
  for (int64_t quarter = 1; quarter < 4; ++quarter) bar.slice(1, kHeight / 2).select(2, width * quarter / 4).fill_(1);
  return bar;
}

std::string overlay(const at::Tensor& image, const at::Tensor& map) {
  return as_url(overlaid(thumbnails(image.unsqueeze(0))[0],
                         ((map - map.min()) / (map.max() - map.min()).clamp_min(1e-12)).cpu()));
}

std::string heat_map(const at::Tensor& shares) { return as_url(coloured(shares)); }

}  // namespace flashcaps::report
