#include "data/source.h"

#include <ATen/ATen.h>
#include <unistd.h>

#include <future>
#include <ranges>

#include "base/hash.h"
#include "data/image_axes.h"
#include "io/cache.h"
#include "io/listing.h"
#include "io/npy.h"
#include "io/sound.h"
#include "io/tensor.h"

namespace flashcaps::data {
namespace {

// Writing through a memory map need not change a file's times, so the values themselves count.
uint64_t stamp_of_array(const io::Bytes& values, uint64_t seed) {
  const uint64_t stamp = hash_bytes(values.view, seed);
  io::release_pages(values);
  return stamp;
}

bool has_one_axis(const io::Path& npy) {
  try {
    return io::parse_npy(io::map_file(npy), npy).rank() == 1;
  } catch (const Error&) {
    return false;  // Its reader says why.
  }
}

// By the first and the last of some files.
bool are_signals(const io::Path& first, const io::Path& last, const ReadOptions& options) {
  if (io::extension_of(first) != ".npy") return io::is_sound_file(first.native());
  return names_signals(options) || (has_one_axis(first) && has_one_axis(last));
}

}  // namespace

Recording recording_in(const io::Array& values) {
  const io::Array steps = values.row(0);
  int64_t length = steps.shape[0];
  const auto is_filling = [&](int64_t step) { return io::to_tensor(steps.row(step)).isnan().all().item<bool>(); };
  // Filling lasts to the end, so a search by halves finds where it starts. NaN before that is refused on reading.
  if (steps.type.kind == 'f' && length > 0 && is_filling(length - 1)) {
    const auto is_all_filling = [&](int64_t first) {
      return io::to_tensor(steps.rows(first, length - first)).isnan().all().item<bool>();
    };
    length = *std::ranges::partition_point(std::views::iota(int64_t{0}, length), std::not_fn(is_all_filling));
  }
  return {length, 0,
          [=](int64_t first, int64_t count) { return io::to_tensor(steps.rows(first, count)).to(at::kFloat); }};
}

Picture ImageSource::picture(int64_t index, const Geometry& geometry) const {
  return to_picture(read(index, geometry.longer_side()), name(index));
}

ImageSource file_source(const io::Path& root, std::vector<std::string> names, const ReadOptions& options) {
  const auto held = std::make_shared<const std::vector<std::string>>(std::move(names));
  const uint64_t axes = hash_bytes(options.given.axes.empty() ? options.remembered.axes : options.given.axes);
  const auto read = [=](int64_t index, int64_t wanted_side) {
    const io::Path path = root / (*held)[index];
    if (io::is_sound_file(path.native())) throw Error("{} is sound, and the model takes images", path.string());
    if (io::extension_of(path) != ".npy") return io::read_image(path, wanted_side);
    const io::Array pixels = as_one_image(io::parse_npy(io::map_file(path), path), path, options);
    io::require_image_shape(path, pixels.shape[0], pixels.shape[1], pixels.shape[2]);
    return image_of(pixels);
  };
  const auto stamp = [=](int64_t index) {
    const io::Path path = root / (*held)[index];
    const uint64_t of_file = hash_bytes((*held)[index], io::file_stamp(path) ^ axes);
    const bool is_array = path.extension() == ".npy" && access(path.c_str(), R_OK) == 0;
    return is_array ? stamp_of_array(io::map_file(path), of_file) : of_file;
  };
  const auto name = [=](int64_t index) { return (*held)[index]; };
  ImageSource source{
      std::ssize(*held), root, true, name, stamp, read, {}, [=](int64_t index) { return root / name(index); }};
  if (held->empty() || !are_signals(root / held->front(), root / held->back(), options)) return source;
  ReadOptions as_signals = options;
  as_signals.expects = Expected::kSignals;
  source.recording = [=](int64_t index) -> Recording {
    const io::Path path = root / name(index);
    if (io::extension_of(path) == ".npy")
      return recording_in(as_one_image(io::parse_npy(io::map_file(path), path), path, as_signals));
    const io::SoundFacts sound = io::sound_facts(path);
    return {sound.frames, sound.rate, std::bind_front(io::read_sound, path)};
  };
  return source;
}

ImageSource array_source(const io::Array& images, const io::Path& file, const std::string& name) {
  const auto require_shape = [=] {
    io::require_image_shape("each image of " + name, images.shape[1], images.shape[2], images.shape[3]);
  };
  const bool may_be_signals = images.shape[1] == 1 && images.shape[2] > 1;
  if (!may_be_signals) require_shape();
  uint64_t stamp = hash_bytes(name, file.empty() ? 0 : io::file_stamp(file));
  for (const std::vector<int64_t>& sides : {images.shape, images.strides})
    stamp = hash_bytes(bytes_of(sides.data(), sides.size()), stamp);
  // Only the cache asks for stamps, so `predict` does not pay for them.
  const auto of_values = std::async(std::launch::deferred, stamp_of_array, images.data, stamp).share();
  ImageSource source{images.shape[0],
                     std::nullopt,
                     false,
                     [=](int64_t index) { return fmt::format("{}[{}]", name, index); },
                     [=](int64_t index) { return hash_bytes(bytes_of(&index, 1), of_values.get()); },
                     [=](int64_t index, int64_t /*wanted_side*/) {
                       require_shape();
                       return image_of(images.row(index));
                     },
                     images};
  if (may_be_signals) source.recording = [=](int64_t index) { return recording_in(images.row(index)); };
  return source;
}

io::Image image_of(const io::Array& pixels) { return {io::to_tensor(pixels), {pixels.shape[0], pixels.shape[1]}}; }

}  // namespace flashcaps::data
