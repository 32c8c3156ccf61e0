#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <span>

#include "api/api.h"
#include "base/errors.h"
#include "io/image.h"
#include "ops/support.h"
#include "train/classifier.h"
#include "train/compute.h"

namespace flashcaps::api {
namespace {

struct Input {
  Path path;
  bool required;  // An unreadable file is an error if the user named it, or asked for --strict.
  at::Tensor image;
  std::string failure;
};

std::vector<Input> list_inputs(const PredictRequest& request) {
  std::vector<Input> inputs;
  for (const Path& path : request.paths) {
    if (!std::filesystem::is_directory(path)) {
      io::require_file(path);
      inputs.push_back({path, true});
      continue;
    }
    const std::vector<Path> files = io::list_images(path);
    if (files.empty()) throw Error("found no images in {}", path.string());
    for (const Path& file : files) inputs.push_back({file, request.strict});
  }
  return inputs;
}

void decode(std::span<Input> inputs, const data::Preprocessing& preprocessing) {
  ops::parallel_for(std::ssize(inputs), [&](int64_t begin, int64_t end) {
    for (Input& input : inputs.subspan(begin, end - begin)) {
      try {
        input.image =
            preprocessing(io::read_image(input.path, std::max(preprocessing.height, preprocessing.width)).unsqueeze(0));
      } catch (const Error& error) {
        input.failure = error.what();
      }
    }
  });
}

// scores [classes]
Json prediction(const Path& path, const at::Tensor& scores, const std::vector<std::string>& classes, int64_t topk) {
  const at::Tensor order = scores.argsort(true, 0, true);
  Json top = Json::object();
  for (int64_t rank = 0; rank < std::min(topk, order.size(0)); ++rank) {
    const auto index = order[rank].item<int64_t>();
    top[classes[index]] = scores[index].item<double>();
  }
  return {{"path", path.string()}, {"label", top.begin().key()}, {"scores", top}};
}

}  // namespace

Json predict(const PredictRequest& request) {
  const at::NoGradGuard no_grad;
  const at::Device device = train::start_compute(request.compute.device, request.compute.threads);
  const auto classifier = train::Classifier::load(request.model, device);
  std::vector<Input> inputs = list_inputs(request);
  Json predictions = Json::array();
  for (int64_t first = 0; first < std::ssize(inputs); first += request.compute.batch_size) {
    const auto batch =
        std::span(inputs).subspan(first, std::min(request.compute.batch_size, std::ssize(inputs) - first));
    decode(batch, classifier.preprocessing);
    std::vector<at::Tensor> images;
    std::vector<Path> paths;
    for (Input& input : batch) {
      if (input.failure.empty()) {
        images.push_back(std::move(input.image));
        paths.push_back(input.path);
      } else if (input.required) {
        throw Error("{}", input.failure);
      } else {
        warn(input.failure + "; skipped");
      }
    }
    if (images.empty()) continue;
    const at::Tensor scores = classifier.model->forward(at::cat(images).to(device), false).scores.cpu();
    for (int64_t row = 0; row < std::ssize(paths); ++row) {
      predictions.push_back(prediction(paths[row], scores[row], classifier.classes, request.topk));
    }
  }
  if (predictions.empty()) throw Error("none of the images could be read");
  return predictions;
}

}  // namespace flashcaps::api
