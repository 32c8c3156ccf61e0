#include "io/raster.h"

#include "base/errors.h"

namespace flashcaps::io {

void Raster::allocate(const std::string& name) {
  require_image_shape(name, height, width, channels);
  values.assign(height * width * channels * value_bytes(), 0);
}

void require_image_shape(const std::string& name, int64_t height, int64_t width, int64_t channels) {
  constexpr int64_t kPixelLimit = 250'000'000;
  constexpr int64_t kSideLimit = 65'535;
  constexpr int64_t kChannelLimit = 4096;
  if (height < 1 || width < 1 || channels < 1) throw Error("{} has no pixels", name);
  if (std::max(height, width) > kSideLimit || channels > kChannelLimit ||
      height * width * std::max<int64_t>(channels, 4) > 4 * kPixelLimit) {
    throw Error("{} is too large: {}x{}x{}; the limits are {} million pixels, {} a side and {} channels", name, height,
                width, channels, kPixelLimit / 1'000'000, kSideLimit, kChannelLimit);
  }
}

}  // namespace flashcaps::io
