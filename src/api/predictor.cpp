#include "flashcaps/predictor.h"

#include <ATen/ATen.h>

#include "api/loaded_model.h"
#include "base/hash.h"

namespace flashcaps {

struct Predictor::State {
  api::LoadedModel model;

  api::Inputs only_image(const api::Input& input, const api::DataOptions& reading) const {
    api::Inputs inputs({input}, model.classifier(), reading);
    if (inputs.count_wholes() != 1) throw Error("expected one image, and found {}", inputs.count_wholes());
    return inputs;
  }

  Prediction measure(const api::Input& input, const api::DataOptions& reading) const {
    Prediction found;
    model.measure(only_image(input, reading), [&](const api::ImagePrediction& answer) {
      for (const auto& [column, value, low, high] : answer.numbers) found.numbers.push_back({value, low, high});
      found.anomaly_score = answer.anomaly_score;
      found.anomalous = answer.anomaly_score > 1;
      if (const auto& mask = answer.mask)
        found.mask = {mask->height, mask->width, mask->channels, mask->value_bytes(), mask->values};
    });
    return found;
  }

  Prediction predict(const api::Input& input, const api::DataOptions& reading = {}) const {
    if (model.classifier().task->kind.is_measured) return measure(input, reading);
    store::Verdict found;
    model.score(only_image(input, reading),
                [&](const api::InputBatch& /*batch*/, const store::Verdict& verdict) { found = verdict; });
    const auto as_vector = [](const at::Tensor& values) {
      return values.defined()
                 ? std::vector(values.const_data_ptr<float>(), values.const_data_ptr<float>() + values.numel())
                 : std::vector<float>();
    };
    const tasks::Prediction decided = model.prediction_of(found, 0, 1);
    return {decided.label, as_vector(found.output.scores), as_vector(found.probabilities), decided.unknown,
            decided.labels.value_or(std::vector{decided.label})};
  }
};

Predictor::Predictor(const std::filesystem::path& model, const std::string& device)
    : state_(std::make_shared<State>(State{{model, {.device = device}}})) {
  state_->model.classifier().task->require(tasks::Need::kAnswers, "a Predictor");
}

const std::vector<std::string>& Predictor::classes() const { return state_->model.classifier().classes(); }

Prediction Predictor::predict_file(const std::filesystem::path& image) const {
  io::require_file(image);
  return state_->predict(image);
}

Prediction Predictor::predict_bytes(std::span<const std::byte> file) const {
  return state_->predict(io::Bytes{bytes_of(file.data(), file.size())});
}

Prediction Predictor::predict_pixels(std::span<const uint8_t> pixels, int64_t height, int64_t width,
                                     int64_t channels) const {
  io::require_image_shape("the image", height, width, channels);
  if (std::ssize(pixels) != height * width * channels) {
    throw Error("an image of {}x{}x{} has {} values, and {} were given", height, width, channels,
                height * width * channels, pixels.size());
  }
  const io::Bytes values{bytes_of(pixels.data(), pixels.size())};
  return state_->predict(io::dense_array({'u', 1}, {height, width, channels}, values, "the image"),
                         {.settings = {{"axes", "hwc"}}});
}

}  // namespace flashcaps
