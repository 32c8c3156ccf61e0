#include "io/image.h"

#include <ATen/ATen.h>
#include <vips/vips.h>

#include <mutex>
#include <set>

#include "base/errors.h"
#include "base/text.h"

namespace flashcaps::io {
namespace {

constexpr int64_t kPixelLimit = 250'000'000;

void start_vips() {
  if (VIPS_INIT("flashcaps") != 0) throw Error("cannot start libvips: {}", trimmed(vips_error_buffer()));
  vips_concurrency_set(1);  // We decode one file a thread instead.
  vips_cache_set_max(0);
  g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, [](const char*, GLogLevelFlags, const char*, void*) {}, nullptr);
  // Left alone, libvips would also render an SVG or a PDF, whatever its name.
  vips_operation_block_set("VipsForeignLoad", TRUE);
  for (const char* format : {"Png", "Jpeg", "Tiff", "Webp", "Heif", "Nsgif", "Ppm"}) {
    vips_operation_block_set(fmt::format("VipsForeignLoad{}", format).c_str(), FALSE);
  }
}

template <class Object>
using Owned = std::unique_ptr<Object, decltype([](Object* object) { g_object_unref(object); })>;

// A chain of libvips operations on one file. libvips shares its error text between threads, so errors are worded here.
class Pipeline {
 public:
  explicit Pipeline(const Path& path) : name_(path.string()) {
    // A source, because libvips would read "x.jpg[1]" as a name with options.
    const Owned<VipsSource> source(vips_source_new_from_file(path.c_str()));
    const char* loader = source ? vips_foreign_find_load_source(source.get()) : nullptr;
    if (loader == nullptr) throw Error("{} is not a PNG, JPEG, TIFF, WebP, HEIC, GIF or PGM image", name_);
    take(vips_image_new_from_source(source.get(), "fail_on=truncated", "access", VIPS_ACCESS_SEQUENTIAL, nullptr));
  }

  VipsImage* image() const { return image_.get(); }

  template <class Operation, class... Args>
  void apply(Operation operation, Args... args) {
    VipsImage* result = nullptr;
    take(operation(image(), &result, args..., nullptr) == 0 ? result : nullptr);
  }

  void render() { take(vips_image_copy_memory(image())); }

 private:
  void take(VipsImage* result) {
    if (result == nullptr) throw Error("{} is truncated or damaged", name_);
    image_.reset(result);
  }

  std::string name_;
  Owned<VipsImage> image_;
};

// The value of white. Floating-point images are taken to lie in 0..1.
double full_scale(const Path& path, VipsImage* image) {
  int pgm_maximum = 0;
  if (vips_image_get_typeof(image, "ppm-max-value") != 0) {
    double maximum = 0;
    vips_image_get_double(image, "ppm-max-value", &maximum);
    pgm_maximum = static_cast<int>(maximum);
  }
  switch (vips_image_get_format(image)) {
    case VIPS_FORMAT_UCHAR:
      return pgm_maximum > 1 ? pgm_maximum : 255;
    case VIPS_FORMAT_USHORT:
      return pgm_maximum > 1 ? pgm_maximum : 65535;
    case VIPS_FORMAT_FLOAT:
    case VIPS_FORMAT_DOUBLE:
      return 1;
    default:
      throw Error("{} has pixels of an unsupported type; use unsigned 8 or 16 bits, or floats in 0..1", path.string());
  }
}

}  // namespace

at::Tensor read_image(const Path& path, int64_t wanted_side) {
  static std::once_flag started;
  std::call_once(started, start_vips);
  require_file(path);
  Pipeline pipeline(path);
  const int64_t width = vips_image_get_width(pipeline.image());
  const int64_t height = vips_image_get_height(pipeline.image());
  if (width * height > kPixelLimit) {
    throw Error("{} is too large: {}x{} pixels, and the limit is {} million", path.string(), width, height,
                kPixelLimit / 1'000'000);
  }
  const VipsInterpretation space = vips_image_get_interpretation(pipeline.image());
  if (space == VIPS_INTERPRETATION_CMYK || space == VIPS_INTERPRETATION_LAB || space == VIPS_INTERPRETATION_LABS ||
      space == VIPS_INTERPRETATION_LABQ) {
    pipeline.apply(vips_colourspace, VIPS_INTERPRETATION_sRGB);
  }
  const double white = full_scale(path, pipeline.image());
  pipeline.apply(vips_cast_float);
  if (vips_image_hasalpha(pipeline.image()) != 0) {
    VipsArrayDouble* background = vips_array_double_new(&white, 1);
    const std::unique_ptr<VipsArea, void (*)(VipsArea*)> owner(VIPS_AREA(background), vips_area_unref);
    pipeline.apply(vips_flatten, "background", background, "max_alpha", white);
  }
  const double scale = 8.0 * static_cast<double>(wanted_side) / static_cast<double>(std::min(width, height));
  if (scale < 0.5) pipeline.apply(vips_resize, scale, "kernel", VIPS_KERNEL_LINEAR);
  pipeline.render();  // Rotation reads out of order, which a streaming decoder cannot serve.
  pipeline.apply(vips_autorot);
  pipeline.render();

  VipsImage* image = pipeline.image();
  const at::Tensor pixels =
      at::from_blob(VIPS_IMAGE_ADDR(image, 0, 0),
                    {vips_image_get_height(image), vips_image_get_width(image), vips_image_get_bands(image)},
                    at::kFloat) /
      white;
  if (!(pixels.min().item<float>() >= -1e-3 && pixels.max().item<float>() <= 1 + 1e-3)) {
    throw Error("{} has floating-point pixels outside 0..1; scale them into that range", path.string());
  }
  return pixels;
}

std::vector<Path> list_images(const Path& folder) {
  static const std::set<std::string> extensions{".png",  ".jpg",  ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".heic",
                                                ".heif", ".avif", ".gif",  ".bmp",  ".pgm", ".ppm",  ".pbm",  ".pnm"};
  std::vector<Path> paths;
  for (auto entry = std::filesystem::recursive_directory_iterator(folder); entry != end(entry); ++entry) {
    const std::string name = entry->path().filename().string();
    if (name.starts_with('.') || name == "__MACOSX") {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory() && extensions.contains(lower_case(entry->path().extension().string()))) {
      paths.push_back(entry->path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace flashcaps::io
