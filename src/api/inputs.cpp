#include "api/inputs.h"

#include <ATen/ATen.h>

#include <span>

#include "data/layouts/layouts.h"
#include "io/listing.h"
#include "ops/support.h"

namespace flashcaps::api {
namespace {

std::vector<data::ImageSource> sources_of(const Path& path, const data::LoadOptions& options, bool alone) {
  if (std::filesystem::is_directory(path)) {
    std::vector<std::string> files = io::list_images(path);
    if (files.empty()) throw Error("found no images in {}", path.string());
    for (std::string& file : files) file = path / file;
    data::ImageSource source = data::file_source("", std::move(files), options.reading);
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

struct Input {
  const data::ImageSource* source;
  int64_t index;
  data::ImageFacts facts;
  at::Tensor image;
  std::string failure;
};

void decode(std::span<Input> inputs, const data::Preprocessing& preprocessing) {
  ops::parallel_for(std::ssize(inputs), [&](int64_t begin, int64_t end) {
    for (Input& input : inputs.subspan(begin, end - begin)) {
      try {
        const data::Picture picture = input.source->picture(input.index, preprocessing.geometry());
        preprocessing.require_channels(picture.facts, input.source->name(input.index));
        input.facts = picture.facts;
        input.image = preprocessing(picture);
      } catch (const Error& error) {
        input.failure = error.what();
      }
    }
  });
}

}  // namespace

void for_each_input_batch(const std::vector<Path>& paths, const train::Classifier& classifier, const Reading& reading,
                          int64_t batch_size, const InputVisitor& visit) {
  const data::LoadOptions options = classifier.load_options(reading.settings, reading.strict);
  std::vector<data::ImageSource> sources;
  for (const Path& path : paths)
    std::ranges::move(sources_of(path, options, paths.size() == 1), std::back_inserter(sources));
  std::vector<Input> inputs;
  for (const data::ImageSource& source : sources) {
    for (int64_t index = 0; index < source.count; ++index) inputs.push_back({&source, index});
  }

  bool any = false;
  data::RangeWatch range(classifier.preprocessing);
  for (int64_t first = 0; first < std::ssize(inputs); first += batch_size) {
    const auto batch = std::span(inputs).subspan(first, std::min(batch_size, std::ssize(inputs) - first));
    decode(batch, classifier.preprocessing);
    std::vector<at::Tensor> images;
    std::vector<std::string> names;
    for (Input& input : batch) {
      if (input.failure.empty()) {
        images.push_back(std::move(input.image));
        names.push_back(input.source->name(input.index));
        range.add(input.facts);
      } else if (input.source->may_skip) {
        warn(input.failure + "; skipped");
      } else {
        throw Error("{}", input.failure);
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
