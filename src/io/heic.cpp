#include <libheif/heif.h>

#include <cstring>
#include <span>

#include "base/text.h"
#include "io/raster.h"

namespace flashcaps::io {

Raster decode_heic(const Bytes& file, const std::string& name) {
  const auto check = [&](const heif_error& error) {
    if (error.code == heif_error_Ok) return;
    throw Error("{} {}: {}", name, error.subcode == heif_suberror_End_of_data ? "is truncated" : "cannot be decoded",
                trimmed(error.message));
  };
  static const heif_error started = heif_init(nullptr);
  check(started);
  const std::unique_ptr<heif_context, decltype(&heif_context_free)> context(heif_context_alloc(), heif_context_free);
  check(heif_context_read_from_memory_without_copy(context.get(), file.view.data(), file.view.size(), nullptr));
  heif_image_handle* primary = nullptr;
  check(heif_context_get_primary_image_handle(context.get(), &primary));
  const std::unique_ptr<heif_image_handle, decltype(&heif_image_handle_release)> owned_primary(
      primary, heif_image_handle_release);
  const bool has_opacity = heif_image_handle_has_alpha_channel(primary) != 0;
  const int bits = heif_image_handle_get_luma_bits_per_pixel(primary);
  Raster image{.channels = has_opacity ? 4 : 3, .white = bits > 8 ? 65'535 : 255};
  require_image_shape(name, heif_image_handle_get_height(primary), heif_image_handle_get_width(primary),
                      image.channels);

  const heif_chroma deep = has_opacity ? heif_chroma_interleaved_RRGGBBAA_LE : heif_chroma_interleaved_RRGGBB_LE;
  const heif_chroma usual = has_opacity ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
  heif_image* decoded = nullptr;
  check(heif_decode_image(primary, &decoded, heif_colorspace_RGB, bits > 8 ? deep : usual, nullptr));
  const std::unique_ptr<heif_image, decltype(&heif_image_release)> owned_pixels(decoded, heif_image_release);
  image.height = heif_image_get_height(decoded, heif_channel_interleaved);
  image.width = heif_image_get_width(decoded, heif_channel_interleaved);
  image.allocate(name);
  int stride = 0;
  const uint8_t* rows = heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
  const int64_t row_bytes = std::ssize(image.values) / image.height;
  for (int64_t row = 0; row < image.height; ++row)
    std::memcpy(&image.values[row * row_bytes], rows + row * stride, row_bytes);
  if (bits <= 8) return image;
  for (uint16_t& value : std::span(reinterpret_cast<uint16_t*>(image.values.data()), image.values.size() / 2))
    value <<= 16 - bits;
  return image;
}

}  // namespace flashcaps::io
