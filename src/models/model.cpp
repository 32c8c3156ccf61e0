#include "models/model.h"

#include <ATen/ATen.h>

#include <ranges>

#include "base/errors.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

// A quarter of a window apart, and the last flush with the end.
std::vector<int64_t> window_starts(int64_t side, int64_t window) {
  std::vector<int64_t> starts;
  for (int64_t start = 0; start < side - window; start += std::max<int64_t>(1, window / 4)) starts.push_back(start);
  starts.push_back(side - window);
  return starts;
}

const std::vector<Family>& families() {
  static const std::vector<Family> all{deep_capsnet_family(), capsnet_family(),    attention_capsnet_family(),
                                       vb_capsnet_family(),   em_capsnet_family(), infomax_capsnet_family(),
                                       extractor_family(),    cnn_family(),        resnet18_family(),
                                       inception_v3_family()};
  return all;
}

}  // namespace

Model::Model(const DataShape& data_shape)
    : input_mean_(parameters.declare({.name = kInputMean, .shape = {data_shape.channels}, .lr_scale = 0})),
      input_std_(parameters.declare({.name = kInputStd, .shape = {data_shape.channels}, .lr_scale = 0})) {}

at::Tensor Model::normalise(const at::Tensor& images) const {
  return (images - input_mean_.value.view({-1, 1, 1})) / input_std_.value.view({-1, 1, 1});
}

std::vector<at::Tensor> Model::windows_of(const at::Tensor& features) const {
  const auto [height, width] = feature_size();
  std::vector<at::Tensor> windows;
  for (const int64_t top : window_starts(features.size(2), height)) {
    for (const int64_t left : window_starts(features.size(3), width))
      windows.push_back(features.narrow(2, top, height).narrow(3, left, width));
  }
  return windows;
}

at::Tensor Model::best_window_scores(const at::Tensor& features) const {
  std::vector<at::Tensor> scores;
  for (const at::Tensor& window : windows_of(features))
    scores.push_back(from_features(window, nn::Mode::kPredict).scores);
  return at::stack(scores).amax(0);
}

const std::vector<config::ModelSchema>& schemas() {
  const auto of_each = std::views::transform(families(), &Family::schema);
  static const std::vector<config::ModelSchema> all(of_each.begin(), of_each.end());
  return all;
}

const Family& family_named(std::string_view name) {
  return families()[&find_named("model", name, schemas()) - schemas().data()];
}

}  // namespace flashcaps::models
