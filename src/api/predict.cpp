#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <span>

#include "api/api.h"
#include "data/layouts/layouts.h"
#include "io/listing.h"
#include "ops/support.h"
#include "train/classifier.h"
#include "train/compute.h"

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

// The model's head then slides over the image.
void enlarge(data::Preprocessing& input, const ImageSize& size) {
  constexpr int64_t kMostGrowth = 8;
  if (size.height < input.height || size.width < input.width || size.height > kMostGrowth * input.height ||
      size.width > kMostGrowth * input.width) {
    throw UsageError("--image-size must be from the model's own {}x{} up to {}x{}, height first", input.height,
                     input.width, kMostGrowth * input.height, kMostGrowth * input.width);
  }
  input.height = size.height;
  input.width = size.width;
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

// scores [classes]
Json prediction(const std::string& name, const at::Tensor& scores, const std::vector<std::string>& classes,
                int64_t topk) {
  const at::Tensor order = scores.argsort(true, 0, true);
  Json top = Json::object();
  for (int64_t rank = 0; rank < std::min(topk, order.size(0)); ++rank) {
    const auto index = order[rank].item<int64_t>();
    top[classes[index]] = scores[index].item<double>();
  }
  return {{"path", name}, {"label", top.begin().key()}, {"scores", top}};
}

}  // namespace

Json predict(const PredictRequest& request) {
  const at::NoGradGuard no_grad;
  const at::Device device = train::start_compute(request.compute.device, request.compute.threads);
  auto classifier = train::Classifier::load(request.model, device);
  if (request.image_size) enlarge(classifier.preprocessing, parse_image_size(*request.image_size));
  const data::LoadOptions options = classifier.load_options(request.reading.settings, request.reading.strict);
  std::vector<data::ImageSource> sources;
  for (const Path& path : request.paths)
    std::ranges::move(sources_of(path, options, request.paths.size() == 1), std::back_inserter(sources));
  std::vector<Input> inputs;
  for (const data::ImageSource& source : sources) {
    for (int64_t index = 0; index < source.count; ++index) inputs.push_back({&source, index});
  }

  Json predictions = Json::array();
  data::RangeWatch range(classifier.preprocessing);
  for (int64_t first = 0; first < std::ssize(inputs); first += request.compute.batch_size) {
    const auto batch =
        std::span(inputs).subspan(first, std::min(request.compute.batch_size, std::ssize(inputs) - first));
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
    const at::Tensor features = classifier.model->features(at::stack(images).to(device), nn::Mode::kPredict);
    const at::Tensor scores = classifier.model->best_window_scores(features).cpu();
    for (int64_t row = 0; row < std::ssize(names); ++row) {
      predictions.push_back(prediction(names[row], scores[row], classifier.classes, request.topk));
    }
  }
  if (predictions.empty()) throw Error("none of the images could be read");
  range.report();
  return predictions;
}

}  // namespace flashcaps::api
