#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "api/inputs.h"
#include "train/compute.h"

namespace flashcaps::api {
namespace {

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
  classifier.require_classes("predict");
  if (request.image_size) enlarge(classifier.preprocessing, parse_image_size(*request.image_size));
  Json predictions = Json::array();
  const auto classify = [&](const std::vector<std::string>& names, const at::Tensor& images) {
    const at::Tensor features = classifier.model->features(images.to(device), nn::Mode::kPredict);
    const at::Tensor scores = classifier.model->best_window_scores(features).cpu();
    for (int64_t row = 0; row < std::ssize(names); ++row) {
      predictions.push_back(prediction(names[row], scores[row], classifier.classes, request.topk));
    }
  };
  for_each_input_batch(request.paths, classifier, request.reading, request.compute.batch_size, classify);
  return predictions;
}

}  // namespace flashcaps::api
