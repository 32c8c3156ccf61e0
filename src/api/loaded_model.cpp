#include "api/loaded_model.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "devices/compute.h"
#include "ops/support.h"
#include "search/embedding.h"

namespace flashcaps::api {

LoadedModel::LoadedModel(const Path& path, const Compute& compute)
    : device_(devices::start_compute(compute.device, compute.threads)),
      batch_size_(compute.batch_size),
      classifier_(store::Classifier::load_with_folds(path, device_)) {}

LoadedModel::LoadedModel(const io::TensorFile& file, const Compute& compute, bool with_weights)
    : device_(devices::start_compute(compute.device, compute.threads)),
      batch_size_(compute.batch_size),
      classifier_(store::Classifier::from_file(file, device_, with_weights)) {}

void LoadedModel::enlarge(const ImageSize& size) {
  constexpr int64_t kMostGrowth = 8;
  data::Preprocessing& input = classifier_.preprocessing;
  if (size.height < input.height || size.width < input.width || size.height > kMostGrowth * input.height ||
      size.width > kMostGrowth * input.width) {
    throw UsageError("--image-size must be from the model's own {}x{} up to {}x{}, height first", input.height,
                     input.width, kMostGrowth * input.height, kMostGrowth * input.width);
  }
  is_enlarged_ = size != input.geometry().size;
  input.height = size.height;
  input.width = size.width;
}

void LoadedModel::score(const Inputs& inputs, const ScoreVisitor& visit) const {
  classifier_.task->require(tasks::Need::kAnswers, "predict");
  const at::NoGradGuard no_grad;
  const ops::NoAutocast in_fp32;
  const auto hand_over = [&](const InputBatch& batch, const store::Verdict& verdict) {
    const auto on_host = [](const at::Tensor& values) { return values.defined() ? values.cpu().contiguous() : values; };
    visit(batch, {{{}, on_host(verdict.predicted), on_host(verdict.probabilities)},
                  {on_host(verdict.output.scores)},
                  on_host(verdict.unknown)});
  };
  if (is_enlarged_) {
    return inputs.for_each_batch(batch_size_, [&](const InputBatch& batch) {
      hand_over(batch, classifier_.judge_windows(classifier_.features(batch.images.to(device_), nn::Mode::kPredict)));
    });
  }
  inputs.for_each_batch_of_features(batch_size_, device_, [&](const InputBatch& batch) {
    hand_over(batch, classifier_.judge(batch.features, batch.texture));
  });
}

tasks::Prediction LoadedModel::prediction_of(const store::Verdict& batch, int64_t row, int64_t topk) const {
  const auto of_image = [&](const at::Tensor& values) {
    return values.defined() ? std::span(values.const_data_ptr<float>() + row * values.size(1), values.size(1))
                            : std::span<const float>();
  };
  tasks::Prediction prediction = classifier_.task->predict(of_image(batch.output.scores), of_image(batch.probabilities),
                                                           batch.predicted[row], topk);
  if (batch.unknown.defined()) prediction.unknown = batch.unknown[row].item<bool>();
  return prediction;
}

void LoadedModel::predict(const std::vector<Input>& inputs, const DataOptions& reading, int64_t topk,
                          const PredictionVisitor& visit) const {
  score({inputs, classifier_, reading}, [&](const InputBatch& batch, const store::Verdict& verdict) {
    for (int64_t row = 0; row < std::ssize(batch.names); ++row)
      visit({prediction_of(verdict, row, topk), batch.names[row]});
  });
}

at::Tensor LoadedModel::embed(const std::vector<Input>& inputs, const DataOptions& reading,
                              const std::optional<std::string>& features) const {
  const ops::NoAutocast in_fp32;
  classifier_.require_one_model("embed");
  const search::Embedder embedder(classifier_, features, batch_size_, device_);
  std::vector<at::Tensor> vectors;
  Inputs(inputs, classifier_, reading).for_each_batch_of_features(batch_size_, device_, [&](const InputBatch& batch) {
    vectors.push_back(embedder(batch.features));
  });
  return at::cat(vectors);
}

void predict(const PredictRequest& request, const PredictionVisitor& visit) {
  LoadedModel model(request.model, request.compute);
  if (request.image_size) model.enlarge(*request.image_size);
  model.predict({request.paths.begin(), request.paths.end()}, request.reading, request.topk, visit);
}

}  // namespace flashcaps::api
