#include <array>
#include <bit>
#include <span>

#include "io/raster.h"

namespace flashcaps::io {
namespace {

enum BmpCompression : uint8_t { kPlain = 0, kRunsOf8 = 1, kRunsOf4 = 2, kBitFields = 3, kAlphaBitFields = 6 };

constexpr uint64_t kOs2HeaderBytes = 12;

struct BmpHeader {
  int64_t width;
  int64_t height;
  bool is_top_down;
  int64_t bits;
  uint64_t compression = kPlain;
  std::array<uint32_t, 4> masks{};  // Red, green, blue and opacity, if there is no palette.
  std::array<std::array<uint8_t, 3>, 256> palette{};
  uint64_t pixels_at;

  bool has_runs() const { return compression == kRunsOf8 || compression == kRunsOf4; }
  int64_t row_bytes() const { return (width * bits + 31) / 32 * 4; }
};

BmpHeader read_bmp_header(Cursor file) {
  BmpHeader header{};
  file.take(10);
  header.pixels_at = file.number(4);
  const uint64_t size = file.number(4);
  if (size < kOs2HeaderBytes) throw Error("{} has a damaged BMP header", file.name());
  Cursor fields(file.take(size - 4), file.name());
  const bool is_os2 = size == kOs2HeaderBytes;
  header.width = static_cast<int32_t>(fields.number(is_os2 ? 2 : 4));
  const int64_t height = static_cast<int32_t>(fields.number(is_os2 ? 2 : 4));
  header.height = std::abs(height);
  header.is_top_down = height < 0;
  fields.take(2);
  header.bits = static_cast<int64_t>(fields.number(2));
  uint64_t colours = 0;
  if (size >= 40) {
    header.compression = fields.number(4);
    fields.take(12);
    colours = fields.number(4);
    fields.take(4);
  }

  const auto is = [&](uint64_t compression, std::initializer_list<int64_t> bits) {
    return header.compression == compression && std::ranges::count(bits, header.bits) > 0;
  };
  if (is(kBitFields, {16, 24, 32}) || is(kAlphaBitFields, {16, 32})) {
    Cursor& masks = size > 40 ? fields : file;
    const size_t count = size >= 56 || header.compression == kAlphaBitFields ? 4 : 3;
    for (uint32_t& mask : std::span(header.masks).first(count)) mask = masks.number(4);
  } else if (is(kPlain, {16})) {
    header.masks = {0x7C00, 0x3E0, 0x1F};
  } else if (is(kPlain, {24, 32})) {
    header.masks = {0xFF0000, 0xFF00, 0xFF};  // The fourth byte of 32 bits is unused.
  } else if (is(kPlain, {1, 2, 4, 8}) || is(kRunsOf8, {8}) || is(kRunsOf4, {4})) {
    const uint64_t most = uint64_t{1} << header.bits;
    for (auto& colour : std::span(header.palette).first(colours == 0 ? most : std::min(colours, most)))
      std::ranges::reverse_copy(file.take(is_os2 ? 3 : 4).view.substr(0, 3), colour.begin());
  } else {
    throw Error("{} is a BMP of {} bits with compression {}, which is not read; save it as PNG", file.name(),
                header.bits, header.compression);
  }
  return header;
}

// The index of a pixel among others of `bits` each, packed from the highest bit.
uint8_t packed_index(std::string_view bytes, int64_t at, int64_t bits) {
  return static_cast<uint8_t>(bytes[at * bits / 8]) >> (8 - bits - at * bits % 8) & ((1 << bits) - 1);
}

// A field of under 8 bits repeats its bits, so that its largest value is 255.
uint8_t field_of(uint32_t pixel, uint32_t mask) {
  if (mask == 0) return 0;
  uint32_t value = (pixel & mask) << std::countl_zero(mask);
  for (int bits = std::popcount(mask); bits < 8; bits *= 2) value |= value >> bits;
  return value >> 24;
}

// Calls paint(row, column, index). Pixels that the runs skip are not painted.
template <class Paint>
void read_runs(Cursor& runs, const BmpHeader& header, const Paint& paint) {
  enum Escape : uint8_t { kEndOfRow = 0, kEndOfImage = 1, kJump = 2 };
  int64_t row = 0;
  int64_t column = 0;
  const auto put = [&](uint8_t index) {
    if (column < header.width) paint(row, column++, index);
  };
  while (row < header.height && (row < header.height - 1 || column < header.width)) {
    const auto count = static_cast<int64_t>(runs.number(1));
    const std::string_view second = runs.take(1).view;
    const int64_t code = static_cast<uint8_t>(second[0]);
    if (count > 0) {
      for (int64_t at = 0; at < count; ++at) put(packed_index(second, at % (8 / header.bits), header.bits));
    } else if (code == kEndOfRow) {
      ++row;
      column = 0;
    } else if (code == kEndOfImage) {
      return;
    } else if (code == kJump) {
      column += static_cast<int64_t>(runs.number(1));
      row += static_cast<int64_t>(runs.number(1));
    } else {
      const std::string_view literal = runs.take((code * header.bits + 15) / 16 * 2).view;
      for (int64_t at = 0; at < code; ++at) put(packed_index(literal, at, header.bits));
    }
  }
}

}  // namespace

Raster decode_bmp(const Bytes& file, const std::string& name) {
  // A run of 255 pixels takes two bytes, so only a header that lies promises this many.
  constexpr int64_t kMostPixelsPerByte = 1024;
  const BmpHeader header = read_bmp_header({file, name});
  Raster image{header.height, header.width, header.masks[3] != 0 ? 4 : 3};
  require_image_shape(name, image.height, image.width, image.channels);
  Cursor data(file, name);
  data.take(header.pixels_at);
  const int64_t least_bytes = header.has_runs()
                                  ? image.height * image.width / kMostPixelsPerByte
                                  : (image.height - 1) * header.row_bytes() + (image.width * header.bits + 7) / 8;
  const std::string_view rows = Cursor(data).take(least_bytes).view;
  image.allocate(name);

  const auto pixel = [&](int64_t row, int64_t column) {
    return &image.values[((header.is_top_down ? row : image.height - 1 - row) * image.width + column) * image.channels];
  };
  const auto paint = [&](int64_t row, int64_t column, uint8_t index) {
    std::ranges::copy(header.palette[index], pixel(row, column));
  };
  bool uses_opacity = false;
  for (int64_t row = 0; row < image.height; ++row) {
    for (int64_t column = 0; column < image.width; ++column) {
      if (header.bits <= 8) {
        paint(row, column,
              header.has_runs() ? 0 : packed_index(rows.substr(row * header.row_bytes()), column, header.bits));
        continue;
      }
      uint32_t fields = 0;
      rows.copy(reinterpret_cast<char*>(&fields), header.bits / 8, row * header.row_bytes() + column * header.bits / 8);
      for (int64_t channel = 0; channel < image.channels; ++channel)
        pixel(row, column)[channel] = field_of(fields, header.masks[channel]);
      uses_opacity |= (fields & header.masks[3]) != 0;
    }
  }
  if (header.has_runs()) read_runs(data, header, paint);
  // Many programs name a field for opacity, leave it at zero, and mean an opaque image.
  for (size_t at = 3; image.channels == 4 && !uses_opacity && at < image.values.size(); at += 4) image.values[at] = 255;
  return image;
}

}  // namespace flashcaps::io
