#include "api/loaded_model.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "api/recordings.h"
#include "base/host.h"
#include "base/text.h"
#include "devices/compute.h"
#include "io/mask_file.h"
#include "io/output.h"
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
  if (classifier_.task->kind.is_measured) classifier_.task->require(tasks::Need::kClasses, "--image-size");
  data::Preprocessing& input = classifier_.preprocessing;
  if (input.takes_signals()) throw UsageError("--image-size is for images, and the model takes signals");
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
  classifier_.task->require(tasks::Need::kClasses, "predict");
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
  Recordings recordings(classifier_, hand_over);
  inputs.for_each_batch_of_features(batch_size_, device_, [&](const InputBatch& batch) {
    const store::Verdict verdict = classifier_.judge(batch.features, batch.texture);
    classifier_.preprocessing.takes_signals() ? recordings.add(batch, verdict) : hand_over(batch, verdict);
  });
  recordings.flush();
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

void LoadedModel::measure(const Inputs& inputs, const PredictionVisitor& visit) const {
  const at::NoGradGuard no_grad;
  const ops::NoAutocast in_fp32;
  const int64_t tile = classifier_.reading.tile;
  const auto answer = [&](const InputBatch& batch, const tasks::Readings& readings) {
    const int64_t count = std::ssize(batch.names), tiles = readings.logits.size(0) / count;
    std::vector<ImagePrediction> answers(count);
    ops::parallel_for(count, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at)
        answers[at] = {classifier_.task->measured()->answer(readings.rows(at * tiles, tiles), batch.sizes[at], tile),
                       batch.names[at]};
    });
    for (const ImagePrediction& one : answers) visit(one);
  };
  if (tile <= 0) {
    return inputs.for_each_batch_of_features(batch_size_, device_, [&](const InputBatch& batch) {
      answer(batch, classifier_.judge(batch.features).readings().cpu());
    });
  }
  inputs.for_each_batch(1, [&](const InputBatch& image) {
    std::vector<at::Tensor> logits = image.images.split(classifier_.batch_size_within(batch_size_));
    for (at::Tensor& piece : logits) {
      check_interrupt();
      piece = classifier_.judge(classifier_.features(piece.to(device_), nn::Mode::kPredict)).output.logits.cpu();
    }
    answer(image, {at::cat(logits)});
  });
}

void LoadedModel::predict(const std::vector<Input>& inputs, const DataOptions& reading, int64_t topk,
                          const PredictionVisitor& visit) const {
  if (classifier_.task->kind.is_measured) return measure({inputs, classifier_, reading}, visit);
  score({inputs, classifier_, reading}, [&](const InputBatch& batch, const store::Verdict& verdict) {
    for (int64_t row = 0; row < std::ssize(batch.names); ++row)
      visit({prediction_of(verdict, row, topk), batch.names[row]});
  });
}

at::Tensor LoadedModel::embed(const std::vector<Input>& inputs, const DataOptions& reading,
                              const std::optional<std::string>& features) const {
  const ops::NoAutocast in_fp32;
  classifier_.require_one_model("embed");
  if (classifier_.reading.tile > 0) throw UsageError("a model that takes tiles has no one vector for an image");
  const search::Embedder embedder(classifier_, features, batch_size_, device_);
  std::vector<at::Tensor> vectors;
  const auto add = [&](const InputBatch& batch) { vectors.push_back(embedder(batch.features)); };
  Inputs(inputs, classifier_, reading)
      .for_each_batch_of_features(batch_size_, device_, add, store::FeatureCache::Purpose::kEmbedding);
  return at::cat(vectors);
}

void predict(const PredictRequest& request, const PredictionVisitor& visit) {
  LoadedModel model(request.model, request.compute);
  if (request.image_size) model.enlarge(*request.image_size);
  const std::vector<Input> inputs(request.paths.begin(), request.paths.end());
  if (!request.masks) return model.predict(inputs, request.reading, request.topk, visit);

  const data::LayoutHints& learnt = model.classifier().reading;
  if (learnt.task != "masks") throw UsageError("--masks is for a model that has learnt masks");
  std::map<std::string, int64_t> uses;
  model.predict(inputs, request.reading, request.topk, [&](ImagePrediction prediction) {
    // An image in an array is called FILE:NAME[3].
    const Path name = Path(prediction.path).filename();
    const std::string stem = prediction.path.ends_with(']') ? name : name.stem();
    const auto numbered = [&](int64_t number) { return number == 1 ? stem : fmt::format("{} ({})", stem, number); };
    int64_t& number = uses[lower_case(stem)];
    for (++number; number > 1 && uses[lower_case(numbered(number))]++ > 0;) ++number;
    const io::Output file(*request.masks / (numbered(number) + ".png"),
                          {"a mask that flashcaps predicted", io::is_predicted_mask});
    file.write({io::encode_mask(prediction.mask.value(), {learnt.palette.begin(), learnt.palette.end()})});
    prediction.mask_file = file.path();
    visit(prediction);
  });
}

}  // namespace flashcaps::api
