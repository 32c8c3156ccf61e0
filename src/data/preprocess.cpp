#include "data/preprocess.h"

#include <ATen/ATen.h>

#include "base/errors.h"

namespace flashcaps::data {
namespace {

at::Tensor with_channels(const at::Tensor& images, int64_t channels) {
  if (images.size(1) == channels) return images;
  if (images.size(1) == 1 && channels == 3) return images.expand({-1, 3, -1, -1});
  if (images.size(1) != 3 || channels != 1) {
    throw Error("the model takes images of {} channels, and these have {}", channels, images.size(1));
  }
  // Rec. 601 luma, written so that three equal channels give exactly their value.
  const at::Tensor green = images.narrow(1, 1, 1);
  return green + 0.299 * (images.narrow(1, 0, 1) - green) + 0.114 * (images.narrow(1, 2, 1) - green);
}

// The largest size within `bounds` that has the proportions of `shape`.
ImageSize fit_inside(const ImageSize& shape, const ImageSize& bounds) {
  const auto scaled = [](int64_t side, int64_t to, int64_t from) {
    return std::max<int64_t>(1, (side * to + from / 2) / from);
  };
  if (shape.height * bounds.width >= shape.width * bounds.height) {
    return {bounds.height, scaled(shape.width, bounds.height, shape.height)};
  }
  return {scaled(shape.height, bounds.width, shape.width), bounds.width};
}

// Pads with black, or crops, about the centre.
at::Tensor centred(const at::Tensor& images, const ImageSize& size) {
  const int64_t rows = size.height - images.size(2);
  const int64_t columns = size.width - images.size(3);
  return at::constant_pad_nd(images, {columns / 2, columns - columns / 2, rows / 2, rows - rows / 2});
}

// Pillow's bilinear filter, which averages when it shrinks.
at::Tensor scaled_to(const at::Tensor& images, const ImageSize& size) {
  return at::_upsample_bilinear2d_aa(images, {size.height, size.width}, false);
}

}  // namespace

at::Tensor Preprocessing::operator()(const at::Tensor& images) const {
  at::Tensor planes = with_channels(images.permute({0, 3, 1, 2}), channels);
  const ImageSize given{planes.size(2), planes.size(3)};
  const ImageSize wanted{height, width};
  if (given == wanted) return planes;
  if (resize == "crop") return scaled_to(centred(planes, fit_inside(wanted, given)), wanted);
  if (resize == "pad") return centred(scaled_to(planes, fit_inside(given, wanted)), wanted);
  return scaled_to(planes, wanted);
}

Batch load_batch(const Split& split, std::span<const int64_t> rows, const Preprocessing& preprocessing,
                 at::Device device) {
  std::vector<int64_t> labels;
  for (const int64_t row : rows) labels.push_back(split.labels[row]);
  const at::Tensor pixels = split.pixels.index_select(0, at::tensor(at::IntArrayRef(rows.data(), rows.size())));
  return {preprocessing(pixels.to(device).to(at::kFloat) / 255), at::tensor(labels).to(device)};
}

void for_each_batch(const Subset& subset, int64_t batch_size, const Preprocessing& preprocessing, at::Device device,
                    const std::function<void(const Batch&)>& visit) {
  for (int64_t first = 0; first < subset.size(); first += batch_size) {
    const auto rows = std::span(subset.rows).subspan(first, std::min(batch_size, subset.size() - first));
    visit(load_batch(*subset.split, rows, preprocessing, device));
  }
}

at::Tensor Augmentation::operator()(const at::Tensor& images, std::span<const int64_t> rows,
                                    const Random& random) const {
  if (shift == 0 && !flip) return images;
  // [B,side]: for each pixel along an axis, the one that it is copied from.
  const auto sources = [&](const char* axis, int64_t side, bool may_mirror) {
    std::vector<int64_t> positions;
    for (const int64_t row : rows) {
      const int64_t offset = random[row][axis].below(2 * shift + 1) - shift;
      const bool mirror = may_mirror && random[row]["flip"].below(2) == 1;
      for (int64_t i = 0; i < side; ++i)
        positions.push_back(std::clamp<int64_t>((mirror ? side - 1 - i : i) + offset, 0, side - 1));
    }
    return at::tensor(positions).to(images.device()).view({-1, side});
  };
  const at::Tensor ys = sources("y", images.size(2), false).unsqueeze(1).unsqueeze(3);
  const at::Tensor xs = sources("x", images.size(3), flip).unsqueeze(1).unsqueeze(2);
  return images.gather(2, ys.expand_as(images)).gather(3, xs.expand_as(images));
}

}  // namespace flashcaps::data
