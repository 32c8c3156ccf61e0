#include "io/image.h"

#include <ATen/ATen.h>
#include <vips/vips.h>

#include <bit>
#include <cstring>
#include <mutex>
#include <shared_mutex>

#include "base/hash.h"
#include "base/text.h"
#include "io/listing.h"
#include "io/raster.h"
#include "io/tiff.h"

namespace flashcaps::io {
namespace {

// Images are decoded in full up to twice this side, so that they give exactly what their pixels in an array would.
constexpr int64_t kLeastShrunkSide = 256;

void start_vips() {
  static std::once_flag started;
  std::call_once(started, [] {
    if (VIPS_INIT("flashcaps") != 0) throw Error("cannot start libvips: {}", trimmed(vips_error_buffer()));
    vips_concurrency_set(1);  // We decode one file a thread instead.
    vips_cache_set_max(0);
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, [](const char*, GLogLevelFlags, const char*, void*) {}, nullptr);
  });
}

// The format that a file's first bytes give, or nothing. Left to choose, libvips would also render an SVG or a PDF.
std::string format_of(std::string_view file) {
  const auto has = [&](size_t at, std::string_view magic) {
    return file.size() > at && file.substr(at).starts_with(magic);
  };
  if (has(0, "\x89PNG")) return "png";
  if (has(0, "\xFF\xD8")) return "jpeg";
  if (has(0, "II*") || has(0, "II+") || has(0, {"MM\0", 3})) return "tiff";
  if (has(0, "RIFF") && has(8, "WEBP")) return "webp";
  // libvips calls its loader of AVIF files "heif". The first box lists the brands, of which "avif" or "avis" is one.
  if (has(4, "ftyp"))
    return file.substr(0, static_cast<uint8_t>(file[3])).find("avi") != std::string_view::npos ? "heif" : "heic";
  if (has(0, "GIF8")) return "gif";
  if (has(0, "BM") && has(15, {"\0\0\0", 3})) return "bmp";
  return has(0, "P") && file.size() > 1 && file[1] >= '1' && file[1] <= '6' ? "pnm" : "";
}

const std::map<VipsBandFormat, at::ScalarType>& scalar_types() {
  static const std::map<VipsBandFormat, at::ScalarType> types{
      {VIPS_FORMAT_UCHAR, at::kByte},  {VIPS_FORMAT_CHAR, at::kChar},    {VIPS_FORMAT_USHORT, at::kUInt16},
      {VIPS_FORMAT_SHORT, at::kShort}, {VIPS_FORMAT_UINT, at::kUInt32},  {VIPS_FORMAT_INT, at::kInt},
      {VIPS_FORMAT_FLOAT, at::kFloat}, {VIPS_FORMAT_DOUBLE, at::kDouble}};
  return types;
}

at::ScalarType scalar_type(const std::string& name, VipsBandFormat format) {
  if (!scalar_types().contains(format)) throw Error("{} has complex pixels", name);
  return scalar_types().at(format);
}

// Its reason is in libvips's error text.
struct DecoderFailure : std::exception {};

template <class Object>
using Owned = std::unique_ptr<Object, decltype([](Object* object) { g_object_unref(object); })>;

// A chain of libvips operations on one file.
class Pipeline {
 public:
  Pipeline(Bytes file, std::string name, VipsFailOn strictness)
      : name_(std::move(name)), file_(std::move(file)), format_(format_of(file_.view)), strictness_(strictness) {
    if (file_.view.empty()) throw Error("{} is empty", name_);
    constexpr size_t kDicomMagicAt = 128;
    const bool is_dicom =
        format_.empty() && file_.view.size() > kDicomMagicAt && file_.view.substr(kDicomMagicAt).starts_with("DICM");
    if (const auto advice = conversion_advice(is_dicom ? "any.dcm" : name_)) throw Error("{} is {}", name_, *advice);
    // A camera's raw file starts as a TIFF of its thumbnail.
    if (format_.empty() || has_unread_extension(name_))
      throw Error("{} is not a PNG, JPEG, TIFF, WebP, HEIC, GIF, BMP or PGM image", name_);
    if (is("tiff")) tiff_ = read_tiff_facts(file_.view);
    if (tiff_.bits > 32) throw Error("{} has over 32 bits a value; save it with 32, or as .npy", name_);
    if (tiff_.is_stack)
      throw Error("{} is a stack of pages; save one page, or all as the bands of one page or of a .npy file", name_);
    if (is("bmp") || is("pnm") || is("heic")) {
      adopt((is("bmp") ? decode_bmp : is("pnm") ? decode_pnm : decode_heic)(file_, name_));
    } else {
      tiff_.needs_own_decoder ? adopt(decode_tiff(file_.view, name_)) : load();
    }
  }

  VipsImage* image() const { return image_.get(); }
  bool is(std::string_view format) const { return format_ == format; }
  // The value of white that a file declares, or 0.
  double declared_white() const { return declared_white_; }
  bool has(const char* field) const { return vips_image_get_typeof(image(), field) != 0; }

  bool has_opacity() const {
    const int bands = vips_image_get_bands(image());
    const bool is_cmyk = vips_image_get_interpretation(image()) == VIPS_INTERPRETATION_CMYK;
    return (bands == 2 || bands == 4) && !is_cmyk && (tiff_.has_opacity || !is("tiff"));
  }

  // Reads only the header.
  template <class... Options>
  void load(Options... options) {
    const Owned<VipsSource> source(vips_source_new_from_memory(file_.view.data(), file_.view.size()));
    VipsImage* result = nullptr;
    const int status = vips_call((format_ + "load_source").c_str(), source.get(), &result, "fail_on", strictness_,
                                 "access", VIPS_ACCESS_SEQUENTIAL, options..., nullptr);
    take(status == 0 ? result : nullptr);
  }

  template <class Operation, class... Args>
  void apply(Operation operation, Args... args) {
    VipsImage* result = nullptr;
    take(operation(image(), &result, args..., nullptr) == 0 ? result : nullptr);
  }

  void hold_in_memory() { take(vips_image_copy_memory(image())); }

  // Runs the chain on this thread: handing a small image to libvips's own threads takes longer than decoding it.
  at::Tensor pixels() const {
    constexpr int kStripRows = 64;
    const int height = vips_image_get_height(image());
    const int width = vips_image_get_width(image());
    at::Tensor result =
        at::empty({height, width, vips_image_get_bands(image())}, scalar_type(name_, vips_image_get_format(image())));
    const size_t row_bytes = result.nbytes() / height;
    const Owned<VipsRegion> region(vips_region_new(image()));
    for (int row = 0; row < height; ++row) {
      const VipsRect strip{0, row, width, kStripRows};
      if (row % kStripRows == 0 && vips_region_prepare(region.get(), &strip) != 0) throw DecoderFailure();
      std::memcpy(static_cast<char*>(result.data_ptr()) + row * row_bytes, VIPS_REGION_ADDR(region.get(), 0, row),
                  row_bytes);
    }
    return result;
  }

 private:
  void adopt(Raster raster) {
    adopt(at::from_blob(raster.values.data(), {raster.height, raster.width, raster.channels},
                        raster.value_bytes() == 1 ? at::kByte : at::kUInt16));
    declared_white_ = static_cast<double>(raster.white);
  }

  // pixels [height,width,bands], contiguous
  void adopt(const at::Tensor& given) {
    const at::Tensor pixels = given.scalar_type() == at::kHalf ? given.to(at::kFloat) : given;
    const auto format =
        std::ranges::find(scalar_types(), pixels.scalar_type(), [](const auto& type) { return type.second; });
    const auto side = [&](int axis) { return static_cast<int>(pixels.size(axis)); };
    take(vips_image_new_from_memory_copy(pixels.const_data_ptr(), pixels.nbytes(), side(1), side(0), side(2),
                                         format->first));
    vips_image_set_int(image(), VIPS_META_ORIENTATION, tiff_.orientation);
  }

  void take(VipsImage* result) {
    if (result == nullptr) throw DecoderFailure();
    image_.reset(result);
  }

  std::string name_;
  Bytes file_;
  std::string format_;
  double declared_white_ = 0;
  VipsFailOn strictness_;
  TiffFacts tiff_;
  Owned<VipsImage> image_;
};

double white_of(VipsBandFormat format) {
  return vips_band_format_isint(format) != 0 ? vips_image_get_format_max(format) : 1;
}

// The opacity stays, as the last band.
void put_on_white(Pipeline& pipeline) {
  VipsImage* band = nullptr;
  if (vips_extract_band(pipeline.image(), &band, vips_image_get_bands(pipeline.image()) - 1, nullptr) != 0)
    throw DecoderFailure();
  const Owned<VipsImage> opacity(band);
  const VipsBandFormat format = vips_image_get_format(pipeline.image());
  const double white = white_of(format);
  VipsArrayDouble* background = vips_array_double_new(&white, 1);
  const std::unique_ptr<VipsArea, void (*)(VipsArea*)> owner(VIPS_AREA(background), vips_area_unref);
  pipeline.apply(vips_cast_float);  // In whole numbers, flatten truncates.
  pipeline.apply(vips_flatten, "background", background, "max_alpha", white);
  if (vips_band_format_isint(format) != 0) pipeline.apply(vips_round, VIPS_OPERATION_ROUND_RINT);
  pipeline.apply(vips_cast, format);
  pipeline.apply(
      [&](VipsImage* colours, VipsImage** both, auto end) { return vips_bandjoin2(colours, band, both, end); });
}

// pixels [H,W,bands], on white, with the opacity last
Alpha effect_of_alpha(const at::Tensor& pixels, double white) {
  constexpr double kMostDecided = 0.05;
  const at::Tensor opacity = pixels.select(2, -1).to(at::kFloat);
  const auto [least, most] = at::aminmax(opacity);
  if (least.item<double>() == white) return Alpha::kHarmless;
  if (pixels.slice(2, 0, -1).to(at::kFloat).min().item<double>() == white) return Alpha::kHidesAll;
  const auto decided = ((opacity == 0) | (opacity == white)).to(at::kFloat).mean().item<double>();
  return decided < kMostDecided && !least.equal(most) ? Alpha::kVeils : Alpha::kHarmless;
}

// Without a profile, viewers take the inks for perfect. [H,W,4] -> [H,W,3]
at::Tensor from_perfect_inks(const at::Tensor& inks, double white) {
  const at::Tensor light = white - inks.to(at::kFloat);
  return (light.narrow(2, 0, 3) * light.narrow(2, 3, 1) / white).round().to(inks.scalar_type());
}

Image decode(const Bytes& file, const std::string& name, int64_t wanted_side, VipsFailOn strictness) {
  Pipeline pipeline(file, name, strictness);
  const auto size = [&] {
    return ImageSize{vips_image_get_height(pipeline.image()), vips_image_get_width(pipeline.image())};
  };
  const auto spare_factor = [&] {
    return std::min(size().height, size().width) / std::max(3 * wanted_side / 2, kLeastShrunkSide);
  };
  ImageSize full_size = size();
  require_image_shape(name, full_size.height, full_size.width, vips_image_get_bands(pipeline.image()));
  if (vips_image_get_orientation_swap(pipeline.image()) != 0) std::swap(full_size.height, full_size.width);

  // A JPEG decoder can skip most of its work for a half, a quarter or an eighth of the size.
  if (pipeline.is("jpeg") && spare_factor() > 1)
    pipeline.load("shrink", static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(spare_factor(), 8))));
  const VipsInterpretation space = vips_image_get_interpretation(pipeline.image());
  const bool plain_inks = space == VIPS_INTERPRETATION_CMYK && !pipeline.has(VIPS_META_ICC_NAME);
  if ((space == VIPS_INTERPRETATION_CMYK && !plain_inks) || space == VIPS_INTERPRETATION_LAB ||
      space == VIPS_INTERPRETATION_LABS || space == VIPS_INTERPRETATION_LABQ) {
    pipeline.apply(vips_colourspace, VIPS_INTERPRETATION_sRGB);
  }
  const bool has_opacity = pipeline.has_opacity();
  if (has_opacity) put_on_white(pipeline);
  if (const auto factor = static_cast<double>(spare_factor()); factor > 1) pipeline.apply(vips_shrink, factor, factor);
  const double declared = pipeline.declared_white();
  if (vips_image_get_orientation(pipeline.image()) != 1) {
    pipeline.hold_in_memory();  // Rotation reads out of order, which a streaming decoder cannot serve.
    pipeline.apply(vips_autorot);
  }

  const double white = white_of(vips_image_get_format(pipeline.image()));
  at::Tensor pixels = pipeline.pixels();
  const Alpha alpha = has_opacity ? effect_of_alpha(pixels, white) : Alpha::kHarmless;
  if (has_opacity) pixels = pixels.slice(2, 0, -1).contiguous();
  if (plain_inks) {
    pixels = from_perfect_inks(pixels, white);
  } else if (declared != 0 && declared != white) {
    pixels = (pixels.to(at::kFloat) * (white / declared)).round().clamp_max(white).to(pixels.scalar_type());
  }
  const bool may_shrink = std::min(full_size.height, full_size.width) >= 2 * kLeastShrunkSide;
  return {pixels, full_size, may_shrink ? std::optional(hash_bytes(file.view)) : std::nullopt, alpha};
}

Error decoder_error(const std::string& name) {
  const std::string text = vips_error_buffer();
  const std::string reason = trimmed(text.substr(0, text.find('\n')));
  const bool ends_early = std::ranges::any_of(
      std::array{"premature end", "end of", "truncated", "not enough", "read error", "insufficient"},
      [&](const char* words) { return lower_case(text).find(words) != std::string::npos; });
  return Error("{} {}: {}", name, ends_early ? "is truncated" : "cannot be decoded",
               reason.empty() ? "its decoder gives no reason" : reason);
}

Image decode_or_explain(const Bytes& file, const std::string& name, int64_t wanted_side) {
  const auto attempt = [&](const Bytes& contents, VipsFailOn strictness) -> std::optional<Image> {
    vips_error_clear();
    try {
      return decode(contents, name, wanted_side, strictness);
    } catch (const DecoderFailure&) {
      return std::nullopt;
    }
  };
  // Some cameras leave out a JPEG's end marker. If pixels are missing too, the decoder warns on meeting it.
  constexpr std::string_view kEndOfJpeg = "\xFF\xD9";
  std::optional<Image> image;
  if (format_of(file.view) == "jpeg" && !file.view.ends_with(kEndOfJpeg))
    image = attempt(Bytes::own(std::string(file.view).append(kEndOfJpeg)), VIPS_FAIL_ON_WARNING);
  if (!image) image = attempt(file, VIPS_FAIL_ON_TRUNCATED);
  if (!image) throw decoder_error(name);
  return *image;
}

}  // namespace

Image read_image(const Path& path, int64_t wanted_side) { return decode_image(map_file(path), path, wanted_side); }

Image decode_image(const Bytes& file, const std::string& name, int64_t wanted_side) {
  start_vips();
  // libvips has one error text for all threads. So a file that fails is decoded again while no other is.
  static std::shared_mutex error_text;
  try {
    const std::shared_lock beside_others(error_text);
    return decode(file, name, wanted_side, VIPS_FAIL_ON_TRUNCATED);
  } catch (const DecoderFailure&) {
    const std::scoped_lock alone(error_text);
    return decode_or_explain(file, name, wanted_side);
  }
}

namespace {

std::string encode(const at::Tensor& pixels, decltype(&vips_pngsave_buffer) save) {
  start_vips();
  const at::Tensor dense = pixels.contiguous();
  const auto side = [&](int axis) { return static_cast<int>(dense.size(axis)); };
  const bool is_deep = dense.element_size() == 2;
  const Owned<VipsImage> image(vips_image_new_from_memory(dense.const_data_ptr(), dense.nbytes(), side(1), side(0),
                                                          side(2), is_deep ? VIPS_FORMAT_USHORT : VIPS_FORMAT_UCHAR));
  if (image != nullptr && is_deep) image->Type = VIPS_INTERPRETATION_GREY16;
  void* bytes = nullptr;
  size_t size = 0;
  if (image == nullptr || save(image.get(), &bytes, &size, nullptr) != 0)
    throw Error("cannot encode a picture: {}", trimmed(vips_error_buffer()));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, g_free);
  return {static_cast<const char*>(bytes), size};
}

}  // namespace

std::string encode_png(const at::Tensor& pixels) { return encode(pixels, vips_pngsave_buffer); }
std::string encode_jpeg(const at::Tensor& pixels) { return encode(pixels, vips_jpegsave_buffer); }

}  // namespace flashcaps::io
