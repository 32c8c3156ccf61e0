// Classifies images with a trained model. This header needs none of LibTorch's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace flashcaps {

struct Prediction {
  std::string label;          // The class with the best score, unless a threshold decides between two.
  std::vector<float> scores;  // In 0..1, in the order of Predictor::classes().
  // These two are empty for a model that had no validation images to fit them on.
  std::vector<float> probabilities;  // In that order too. For one label an image, they sum to one.
  std::optional<bool> unknown;       // Whether the image is unlike all that the model learnt from.
  std::vector<std::string> labels;   // If an image may have several, all of them, the best first; otherwise `label`.

  // A model of numbers, anomalies or masks fills its own of the fields below, and none of those above.
  struct Number {
    float value, low, high;  // With its 90% interval.
  };
  struct Mask {
    int64_t height = 0, width = 0, channels = 0, bytes_per_value = 0;
    std::vector<uint8_t> values;  // [height,width,channels], as in the training masks.
  };
  std::vector<Number> numbers;  // In the order of Predictor::classes().
  std::optional<float> anomaly_score;
  bool anomalous = false;
  Mask mask;
};

// Images of any size are prepared as in training. Several threads may use one object at once, and copies share the
// model. A failure throws a std::exception whose message names the cause.
class Predictor {
 public:
  // `model` is a .safetensors file or a run folder. `device` is "auto", "cpu" or "cuda[:N]".
  explicit Predictor(const std::filesystem::path& model, const std::string& device = "auto");

  const std::vector<std::string>& classes() const;

  Prediction predict_file(const std::filesystem::path& image) const;
  // The contents of an image file.
  Prediction predict_bytes(std::span<const std::byte> file) const;
  // pixels [height,width,channels], without padding; colour is RGB.
  Prediction predict_pixels(std::span<const uint8_t> pixels, int64_t height, int64_t width, int64_t channels) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace flashcaps
