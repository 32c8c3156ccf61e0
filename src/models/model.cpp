#include "models/model.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>

#include "base/hash.h"
#include "data/distort.h"
#include "ops/conv2d/inference.h"
#include "tasks/measured.h"

namespace flashcaps::models {
namespace {

// A quarter of a window apart, and the last flush with the end.
std::vector<int64_t> window_starts(int64_t side, int64_t window) {
  std::vector<int64_t> starts;
  for (int64_t start = 0; start < side - window; start += std::max<int64_t>(1, window / 4)) starts.push_back(start);
  starts.push_back(side - window);
  return starts;
}

}  // namespace

Model::Model(const Preset& preset, const DataShape& input, const tasks::Task& task, const ModelOptions& options)
    : input_mean_(parameters.declare({.name = kInputMean, .shape = {input.channels}, .lr_scale = 0})),
      input_std_(parameters.declare({.name = kInputStd, .shape = {input.channels}, .lr_scale = 0})) {
  const tasks::MeasuredTask* own_network = task.measured();
  const auto usual_backbone = [&](const DataShape& shape) { return preset.backbone(parameters, shape, options); };
  backbone = own_network != nullptr ? own_network->make_backbone(usual_backbone, input) : usual_backbone(input);
  attention = nn::make_attention(options.attention, parameters, backbone->shape.channels, activation_of(options));
  const Blueprint blueprint{parameters, input, options, task, *backbone};
  head = own_network != nullptr ? own_network->make_head(blueprint) : preset.head_named(options.head)(blueprint);
}

at::Tensor Model::normalise(const at::Tensor& images) const {
  return (images - input_mean_.value.view({-1, 1, 1})) / input_std_.value.view({-1, 1, 1});
}

// The maps of a few large images stay in the caches, and those of a whole batch would not.
at::Tensor Model::features(const at::Tensor& images, nn::Mode mode) const {
  constexpr int64_t kLargeImage = int64_t{3} * 224 * 224;
  const auto whole = [&](const at::Tensor& piece) { return (*backbone)(normalise(piece), mode); };
  if (mode == nn::Mode::kTrain || !ops::suits_inference(images) || images.numel() <= kLargeImage) return whole(images);

  const int64_t like_one = std::max<int64_t>(1, kLargeImage / images[0].numel());
  const int64_t threads = at::get_num_threads();
  const bool is_by_threads = backbone->is_light && !at::GradMode::is_enabled() && images.size(0) >= like_one * threads;
  std::vector<at::Tensor> pieces = images.split(is_by_threads ? like_one : kernels::round_up(4 * like_one, threads));
  const at::ThreadLocalState callers_modes;
  (is_by_threads ? ops::parallel_for : kernels::kOnThisThread)(std::ssize(pieces), [&](int64_t begin, int64_t end) {
    const at::ThreadLocalStateGuard same_modes(callers_modes);
    for (int64_t at = begin; at < end; ++at) pieces[at] = whole(pieces[at]);
  });
  return pieces.size() == 1 ? pieces.front() : at::cat(pieces);
}

std::vector<at::Tensor> Model::windows_of(const at::Tensor& features) const {
  const auto [height, width] = backbone->shape.size;
  std::vector<at::Tensor> windows;
  for (const int64_t top : window_starts(features.size(2), height)) {
    for (const int64_t left : window_starts(features.size(3), width))
      windows.push_back(features.narrow(2, top, height).narrow(3, left, width));
  }
  return windows;
}

Output Model::from_features(const at::Tensor& features, nn::Mode mode, std::span<const Random> draws) const {
  const nn::Attended attended = attention ? (*attention)(features, mode) : nn::Attended{features};
  Output output = draws.empty() ? (*head)(attended.features, mode) : head->in_training(attended.features, draws);
  if (mode != nn::Mode::kInspect) return output;
  if (attention) output.intermediates["attention"] = attended.gate.mean(1);
  if (head->reconstruction) head->reconstruction->show(output);
  return output;
}

FeatureFunction Model::features_in_bf16() const {
  const FeatureFunction narrow = backbone->in_bf16();
  if (!narrow) return nullptr;
  const at::Tensor scale = input_std_.value.reciprocal().view({-1, 1, 1});
  const at::Tensor shift = -input_mean_.value.view({-1, 1, 1}) * scale;
  return [=](const at::Tensor& images) { return narrow(at::addcmul(shift, images, scale)); };
}

uint64_t Model::digest_of_features() const {
  uint64_t digest = 0;
  for (const auto& [name, tensor] : parameters.tensors()) {
    if (!is_of_features(name)) continue;
    const at::Tensor dense = tensor.cpu().contiguous();
    digest = hash_bytes(bytes_of(dense.const_data_ptr<float>(), dense.numel()), digest);
  }
  return digest;
}

at::Tensor Model::direction(const at::Tensor& features) const {
  const at::Tensor mean = features.mean({2, 3});
  if (backbone->global_channels == 0) return nn::unit_vectors(mean);
  // Of the last depth alone, since the earlier ones are much alike for any two images.
  const auto last_before = [&](int64_t end) {
    return nn::unit_vectors(mean.slice(1, end - backbone->global_channels / backbone->depths, end));
  };
  const int64_t channels = backbone->shape.channels;
  return nn::unit_vectors(at::cat({last_before(channels - backbone->global_channels), last_before(channels)}, 1));
}

std::vector<LayerMass> Model::mass(const at::Tensor& images) const {
  std::vector<LayerMass> layers = backbone->mass(normalise(images));
  std::ranges::copy(head->mass(features(images, nn::Mode::kPredict)), std::back_inserter(layers));
  return layers;
}

std::vector<LossTerm> Model::losses(const Output& output, const at::Tensor& images, const at::Tensor& targets,
                                    double progress) const {
  std::vector<LossTerm> terms = head->losses(output, targets, progress);
  if (head->compares_views) {
    const nn::StatisticsKept kept;
    const at::Tensor of_views =
        output.view_features.defined() ? output.view_features : view_features(images, output.mode);
    std::ranges::copy(head->losses_between_views(output, of_views, targets), std::back_inserter(terms));
  }
  if (head->reconstruction) terms.push_back(head->reconstruction->loss(output, images, targets));
  return terms;
}

at::Tensor Model::view_features(const at::Tensor& images, nn::Mode mode, std::vector<Random> draws,
                                bool may_mirror) const {
  if (draws.empty()) {
    // A caller's own training loop needs new views at each step, and validation the same ones.
    const Random random(mode == nn::Mode::kTrain ? at::randint(INT32_MAX, {}, at::kLong).item<int64_t>() : 0);
    for (int64_t row = 0; row < images.size(0); ++row) draws.push_back(random[row]);
  }
  const nn::StatisticsKept kept;  // The model predicts from undistorted images.
  return features(data::distorted(images, draws, may_mirror), mode);
}

// The backward holds the gradients of about two layers at a time.
double Model::floats_per_image() const {
  return (head->compares_views ? 2 : 1) * backbone->floats_per_image +
         (attention ? 6 : 2) * static_cast<double>(backbone->shape.count()) + head->floats_per_image;
}

}  // namespace flashcaps::models
