#include "api/inputs.h"

#include <ATen/ATen.h>

#include <span>

#include "base/host.h"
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
  return sources;
}

struct Item {
  const data::ImageSource* source;
  int64_t index;
  data::ImageFacts facts;
  at::Tensor image;
  std::string failure;
};

void decode(std::span<Item> items, const data::Preprocessing& preprocessing) {
  ops::parallel_for(std::ssize(items), [&](int64_t begin, int64_t end) {
    for (Item& item : items.subspan(begin, end - begin)) {
      try {
        const data::Picture picture = item.source->picture(item.index, preprocessing.geometry());
        preprocessing.require_channels(picture.facts, item.source->name(item.index));
        item.facts = picture.facts;
        item.image = preprocessing(picture);
      } catch (const Error& error) {
        item.failure = error.what();
      }
    }
  });
}

}  // namespace

void for_each_input_batch(const std::vector<Input>& inputs, const store::Classifier& classifier,
                          const DataOptions& reading, int64_t batch_size, const InputVisitor& visit) {
  const std::vector<data::ImageSource> sources =
      sources_of(inputs, classifier.load_options(reading.settings, reading.strict), reading.first_input);
  auto source = sources.begin();
  int64_t index = 0;
  const auto next_batch = [&] {
    std::vector<Item> batch;
    while (source != sources.end() && std::ssize(batch) < batch_size) {
      batch.push_back({&*source, index});
      if (++index < source->count) continue;
      ++source;
      index = 0;
    }
    return batch;
  };

  bool any = false;
  data::RangeWatch range(classifier.preprocessing);
  for (std::vector<Item> batch; !(batch = next_batch()).empty();) {
    check_interrupt();
    decode(batch, classifier.preprocessing);
    if (const auto& array = batch.front().source->array) io::release_pages(array->data);
    std::vector<at::Tensor> images;
    std::vector<std::string> names;
    for (Item& item : batch) {
      if (item.failure.empty()) {
        images.push_back(std::move(item.image));
        names.push_back(item.source->name(item.index));
        range.add(item.facts);
      } else if (item.source->may_skip) {
        warn(item.failure + "; skipped");
      } else {
        throw Error("{}", item.failure);
      }
    }
    if (images.empty()) continue;
    visit(names, at::stack(images));
    any = true;
  }
  if (!any) throw Error("none of the images could be read");
  range.report();
}

}  // namespace flashcaps::api
