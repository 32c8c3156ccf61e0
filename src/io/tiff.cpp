#include "io/tiff.h"

#include <ATen/ATen.h>
#include <tiffio.h>

#include <array>
#include <cstdio>
#include <memory>

#include "io/image.h"
#include "io/packed.h"
#include "io/tensor.h"

namespace flashcaps::io {
namespace {

// libtiff reads memory only through such callbacks.
struct MemoryFile {
  std::string_view bytes;
  toff_t position = 0;

  static MemoryFile& of(thandle_t handle) { return *static_cast<MemoryFile*>(handle); }
  static toff_t size(thandle_t handle) { return of(handle).bytes.size(); }
  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    MemoryFile& file = of(handle);
    const size_t copied = file.bytes.copy(static_cast<char*>(to), count, std::min(file.position, size(handle)));
    file.position += copied;
    return static_cast<tmsize_t>(copied);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    toff_t& position = of(handle).position;
    position = offset + (origin == SEEK_CUR ? position : origin == SEEK_END ? size(handle) : 0);
    return position;
  }
  static tmsize_t write(thandle_t /*handle*/, void* /*from*/, tmsize_t /*count*/) { return -1; }
  static int close(thandle_t /*handle*/) { return 0; }
};

class Tiff {
 public:
  explicit Tiff(std::string_view bytes) : memory_{bytes} {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    const TIFFErrorHandlerExtR stay_silent = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
    const TIFFErrorHandlerExtR keep = [](TIFF*, void* text, const char*, const char* format, va_list values) {
      std::vsnprintf(static_cast<char*>(text), kErrorBytes, format, values);
      return 1;
    };
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep, error_.data());
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), stay_silent, nullptr);
    file_.reset(TIFFClientOpenExt("", "rOm", &memory_, MemoryFile::read, MemoryFile::write, MemoryFile::seek,
                                  MemoryFile::close, MemoryFile::size, nullptr, nullptr, options.get()));
  }
  Tiff(const Tiff&) = delete;
  Tiff& operator=(const Tiff&) = delete;

  TIFF* get() const { return file_.get(); }  // Null if the file is damaged.
  const char* error() const { return error_.data(); }

  template <class Value = uint16_t>
  int64_t field(uint32_t tag) const {
    Value value = 0;
    TIFFGetFieldDefaulted(get(), tag, &value);
    return value;
  }
  ImageSize size() const { return {field<uint32_t>(TIFFTAG_IMAGELENGTH), field<uint32_t>(TIFFTAG_IMAGEWIDTH)}; }
  bool is_tiled() const { return TIFFIsTiled(get()) != 0; }
  bool has_separate_bands() const { return field(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE; }

 private:
  static constexpr size_t kErrorBytes = 200;
  MemoryFile memory_;
  std::array<char, kErrorBytes> error_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> file_{nullptr, TIFFClose};
};

bool is_packed(int64_t bits) { return bits > 8 && bits < 16; }

}  // namespace

TiffFacts read_tiff_facts(std::string_view bytes) {
  const Tiff file(bytes);
  if (file.get() == nullptr) return {};
  TiffFacts facts{.bits = static_cast<int>(file.field(TIFFTAG_BITSPERSAMPLE)),
                  .orientation = static_cast<int>(file.field(TIFFTAG_ORIENTATION))};
  uint16_t extra_bands = 0;
  uint16_t* meanings = nullptr;
  TIFFGetField(file.get(), TIFFTAG_EXTRASAMPLES, &extra_bands, &meanings);
  facts.has_opacity = extra_bands == 1 && meanings[0] != EXTRASAMPLE_UNSPECIFIED;
  facts.needs_own_decoder =
      file.field(TIFFTAG_PHOTOMETRIC) <= PHOTOMETRIC_RGB &&
      (is_packed(facts.bits) || (facts.bits >= 8 && file.is_tiled() && file.has_separate_bands()));
  const ImageSize first_size = file.size();
  // A mask for missing data, as GDAL writes one, is no page.
  while (!facts.is_stack && TIFFReadDirectory(file.get()) != 0)
    facts.is_stack = file.size() == first_size && (file.field<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_MASK) == 0;
  return facts;
}

at::Tensor decode_tiff(std::string_view bytes, const std::string& name) {
  const Tiff file(bytes);
  const auto [height, width] = file.size();
  const int64_t bands = file.field(TIFFTAG_SAMPLESPERPIXEL);
  const int64_t bits = file.field(TIFFTAG_BITSPERSAMPLE);
  const int64_t format = file.field(TIFFTAG_SAMPLEFORMAT);
  const char kind = format == SAMPLEFORMAT_IEEEFP ? 'f' : format == SAMPLEFORMAT_INT ? 'i' : 'u';
  const ElementType type = parse_element_type(fmt::format("{}{}", kind, (bits + 7) / 8));
  if (!type.is_number() || (bits % 8 != 0 && (kind != 'u' || !is_packed(bits))))
    throw Error("{} has values of {} bits that cannot be read; save it with 16 or 32", name, bits);

  // A strip is a tile as wide as the image.
  const int64_t block_bands = file.has_separate_bands() ? 1 : bands;
  const int64_t block_width = file.is_tiled() ? file.field<uint32_t>(TIFFTAG_TILEWIDTH) : width;
  const int64_t block_height = file.is_tiled() ? file.field<uint32_t>(TIFFTAG_TILELENGTH)
                                               : std::min(height, file.field<uint32_t>(TIFFTAG_ROWSPERSTRIP));
  require_image_shape(name, height, width, bands);
  require_image_shape(name, block_height, block_width, block_bands);
  const int64_t row_bytes = (block_width * block_bands * bits + 7) / 8;
  at::Tensor pixels;
  for (int64_t band = 0; band < bands; band += block_bands) {
    for (int64_t top = 0; top < height; top += block_height) {
      for (int64_t left = 0; left < width; left += block_width) {
        const int64_t rows = std::min(block_height, height - top);
        std::string block(rows * row_bytes, 0);
        const tmsize_t read = file.is_tiled()
                                  ? TIFFReadEncodedTile(file.get(), TIFFComputeTile(file.get(), left, top, 0, band),
                                                        block.data(), std::ssize(block))
                                  : TIFFReadEncodedStrip(file.get(), TIFFComputeStrip(file.get(), top, band),
                                                         block.data(), std::ssize(block));
        if (read != std::ssize(block)) throw Error("{} cannot be decoded: {}", name, file.error());
        if (is_packed(bits)) block = unpack_bits(block, block_width * block_bands, bits);
        const at::Tensor values = to_tensor(dense_array(type, {rows, block_width, block_bands}, {block}, name));
        if (!pixels.defined()) pixels = at::empty({height, width, bands}, values.options());
        pixels.narrow(0, top, rows)
            .slice(1, left, left + block_width)
            .narrow(2, band, block_bands)
            .copy_(values.slice(1, 0, width - left));
      }
    }
  }
  if (file.field(TIFFTAG_PHOTOMETRIC) != PHOTOMETRIC_MINISWHITE || kind != 'u') return pixels;
  return (((int64_t{1} << bits) - 1) - pixels.to(at::kLong)).to(pixels.scalar_type());
}

}  // namespace flashcaps::io
