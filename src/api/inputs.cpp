#include "api/inputs.h"

#include <ATen/ATen.h>

#include <span>

#include "base/host.h"
#include "base/progress.h"
#include "data/image_axes.h"
#include "data/layouts/layouts.h"
#include "io/listing.h"
#include "ops/support.h"

namespace flashcaps::api {
namespace {

std::vector<data::ImageSource> sources_of(const Path& path, const data::LoadOptions& options, bool alone) {
  if (std::filesystem::is_directory(path)) {
    std::vector<std::string> files = io::list_images(path);
    if (files.empty()) throw Error("found no images in {}", path.string());
    data::ImageSource source = data::file_source(path, std::move(files), options.reading);
    source.name = [path, within = source.name](int64_t index) { return (path / within(index)).string(); };
    source.may_skip = !options.strict;
    return {source};
  }
  io::require_file(path);
  std::vector<data::ImageSource> sources = data::unlabelled_arrays(path, options.reading);
  if (sources.empty()) sources.push_back(data::file_source("", {path}, options.reading));
  if (sources.size() == 1 && sources.front().count == 1) {
    sources.front().may_skip = !alone && !options.strict;
    sources.front().name = [=](int64_t /*index*/) { return path.string(); };
  }
  return sources;
}

data::ImageSource source_of(const io::Bytes& file, const std::string& name) {
  return {.count = 1,
          .name = [=](int64_t /*index*/) { return name; },
          .read = [=](int64_t /*index*/, int64_t wanted_side) { return io::decode_image(file, name, wanted_side); }};
}

std::vector<data::ImageSource> sources_of(const std::vector<Input>& inputs, const data::LoadOptions& options,
                                          std::optional<int64_t> first) {
  std::vector<data::ImageSource> sources;
  const bool alone = inputs.size() == 1 && !first;
  for (size_t at = 0; at < inputs.size(); ++at) {
    std::string name = alone ? "input" : fmt::format("input[{}]", first.value_or(0) + at);
    if (const auto* path = std::get_if<Path>(&inputs[at])) {
      std::ranges::move(sources_of(*path, options, alone), std::back_inserter(sources));
    } else if (const auto* array = std::get_if<io::Array>(&inputs[at])) {
      sources.push_back(data::array_source(data::as_images(*array, name, options.reading, {}), "", name));
      if (sources.back().count == 1) sources.back().name = [=](int64_t /*index*/) { return name; };
    } else {
      sources.push_back(source_of(std::get<io::Bytes>(inputs[at]), name));
    }
  }
  for (data::ImageSource& source : sources) {
    if (data::holds_signals(source, options.reading))
      source = data::windows_of(source, data::asked_format(options.geometry, options.reading));
  }
  return sources;
}

struct Item {
  const data::ImageSource* source;
  int64_t index;
  std::optional<data::ImageFacts> facts;
  uint64_t key;
  store::FeatureCache::Record record;
  at::Tensor image;  // Unless the cache has its features.
  std::string failure;
};

// -> [tiles,channels,height,width]
at::Tensor tiles_of(const data::Picture& whole, const store::Classifier& classifier) {
  std::vector<at::Tensor> tiles;
  for (const data::Tile& tile : data::tiles_of({whole.facts.height, whole.facts.width}, classifier.reading.tile))
    tiles.push_back(classifier.preprocessing({tile.of(whole.pixels).contiguous(), whole.facts}));
  return at::stack(tiles);
}

void decode(Item& item, const store::Classifier& classifier, const store::FeatureCache* cache) {
  const data::Preprocessing& preprocessing = classifier.preprocessing;
  const bool takes_tiles = classifier.reading.tile > 0;
  const auto is_cached = [&](uint64_t key) {
    item.key = key;
    if (cache != nullptr) item.record = cache->read(key);
    return item.record.features.defined();
  };
  const data::ImageSource& source = *item.source;
  if (cache != nullptr && cache->has_files() && source.file && classifier.reading.task != "masks" &&
      is_cached(store::FeatureCache::key_of_file(source.file(item.index))))
    return;
  const data::Picture picture =
      source.picture(item.index, takes_tiles ? data::Geometry{{UINT16_MAX, UINT16_MAX}} : preprocessing.geometry());
  preprocessing.require_channels(picture.facts, source.name(item.index));
  item.facts = picture.facts;
  if (is_cached(store::FeatureCache::key_of(picture.facts))) return;
  item.image = takes_tiles ? tiles_of(picture, classifier) : preprocessing(picture).unsqueeze(0);
}

}  // namespace

Inputs::Inputs(const std::vector<Input>& inputs, const store::Classifier& classifier, const DataOptions& reading)
    : classifier_(classifier),
      sources_(sources_of(inputs, classifier.load_options(reading.settings, reading.strict), reading.first_input)),
      is_piece_(reading.first_input && size() == std::ssize(inputs)) {}

int64_t Inputs::size() const {
  int64_t count = 0;
  for (const data::ImageSource& source : sources_) count += source.count;
  return count;
}

int64_t Inputs::count_wholes() const {
  int64_t count = size();
  for (const data::ImageSource& source : sources_) {
    for (int64_t index = 0; source.holds_windows && index < source.count; ++index)
      count -= data::continues_a_recording(source.name(index)) ? 1 : 0;
  }
  return count;
}

void Inputs::keep_files(std::string_view purpose, const std::function<bool(const Path&)>& test) {
  for (data::ImageSource& source : sources_) {
    if (!source.file) throw Error("{} needs image files, and {} is in an array", purpose, source.name(0));
    const auto kept = std::make_shared<std::vector<int64_t>>();
    bool is_kept = false;
    for (int64_t index = 0; index < source.count; ++index) {
      // A recording's windows share its file's fate.
      if (!source.holds_windows || !data::continues_a_recording(source.name(index))) is_kept = test(source.file(index));
      if (is_kept) kept->push_back(index);
    }
    source.count = std::ssize(*kept);
    source.name = [kept, all = source.name](int64_t index) { return all((*kept)[index]); };
    source.file = [kept, all = source.file](int64_t index) { return all((*kept)[index]); };
    source.read = [kept, all = source.read](int64_t index, int64_t side) { return all((*kept)[index], side); };
  }
  std::erase_if(sources_, [](const data::ImageSource& source) { return source.count == 0; });
}

void Inputs::for_each_batch_of_features(int64_t batch_size, at::Device device, const InputVisitor& visit,
                                        store::FeatureCache::Purpose purpose) const {
  // What a program hands over in memory is seldom seen again, and must leave no trace on the disk.
  const bool are_on_disk = std::ranges::all_of(sources_, [](const data::ImageSource& source) {
    return source.file || (source.array && !io::mapped_path(source.array->data).empty());
  });
  const at::NoGradGuard no_grad;
  const auto cache = store::FeatureCache::to_predict(classifier_, device, are_on_disk ? size() : 0, purpose);
  read(batch_size, &cache, visit);
}

void Inputs::read(int64_t batch_size, const store::FeatureCache* cache, const InputVisitor& visit) const {
  batch_size = classifier_.reading.tile > 0 ? 1 : classifier_.batch_size_within(batch_size);
  auto source = sources_.begin();
  int64_t index = 0;
  const auto next_items = [&] {
    std::vector<Item> items;
    while (source != sources_.end() && std::ssize(items) < batch_size) {
      items.push_back({&*source, index});
      if (++index < source->count) continue;
      ++source;
      index = 0;
    }
    return items;
  };

  bool any = false;
  int64_t done = 0;
  Progress progress("image", 0, size(), is_piece_ ? INFINITY : 2);
  data::RangeWatch range(classifier_.preprocessing);
  for (std::vector<Item> items; !(items = next_items()).empty(); progress.advance(done += std::ssize(items))) {
    check_interrupt();
    ops::parallel_for(std::ssize(items), [&](int64_t begin, int64_t end) {
      for (Item& item : std::span(items).subspan(begin, end - begin)) {
        try {
          decode(item, classifier_, cache);
        } catch (const Error& error) {
          item.failure = error.what();
        }
      }
    });
    if (const auto& array = items.front().source->array) io::release_pages(array->data);

    InputBatch batch;
    std::vector<at::Tensor> images;
    std::vector<store::FeatureCache::Record> records;
    for (Item& item : items) {
      if (!item.failure.empty()) {
        if (!item.source->may_skip) throw Error("{}", item.failure);
        progress.erase_bar();
        warn(item.failure + "; skipped");
        continue;
      }
      batch.names.push_back(item.source->name(item.index));
      batch.files.push_back(item.source->file ? item.source->file(item.index) : Path());
      batch.keys.push_back(item.key);
      batch.sizes.push_back(item.facts ? ImageSize{item.facts->height, item.facts->width} : ImageSize{});
      records.push_back(std::move(item.record));
      if (item.image.defined()) images.push_back(std::move(item.image));
      if (item.facts) range.add(*item.facts);
    }
    if (batch.names.empty()) continue;
    if (!images.empty()) batch.images = at::cat(std::exchange(images, {}));
    if (cache != nullptr) {
      auto [features, texture] = cache->complete(std::move(records), batch.keys, batch.images);
      batch.features = std::move(features);
      batch.texture = std::move(texture);
    }
    progress.erase_bar();  // The visitor may print.
    visit(batch);
    any = true;
  }
  if (!any) throw Error("none of the images could be read");
  range.report();
}

}  // namespace flashcaps::api
