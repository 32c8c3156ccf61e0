#include "flashcaps/predictor.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <future>

#include "io/image.h"

namespace flashcaps {
namespace {

io::Path in_source(const char* name) { return io::Path(FLASHCAPS_SOURCE_DIR) / name; }

TEST(Predictor, GivesSeveralLabels) {
  const io::Path folder = in_source("tests/formats/calibrated-v2");
  const Prediction prediction =
      Predictor(folder / "several-labels.safetensors").predict_file(in_source("examples/sneaker.png"));
  EXPECT_EQ(Json(prediction.labels), io::read_json_object(folder / "several-labels.json")["labels"]);
}

class StoredPredictor : public testing::TestWithParam<const char*> {};

TEST_P(StoredPredictor, AgreesOnFileBytesAndPixelsFromManyThreads) {
  const io::Path run = in_source("tests/formats") / GetParam();
  const io::Path image = in_source("examples/sneaker.png");
  const Predictor predictor(run);
  const Json expected = io::read_json_object(run / "expected.json")["scores"];
  const io::Bytes file = io::map_file(image);
  const at::Tensor pixels = io::read_image(image, 28).pixels;

  const auto predict = [&](int way) {
    if (way == 0) return predictor.predict_file(image);
    if (way == 1) return predictor.predict_bytes(std::as_bytes(std::span(file.view)));
    return predictor.predict_pixels({pixels.const_data_ptr<uint8_t>(), pixels.nbytes()}, 28, 28, 1);
  };
  std::array<std::future<Prediction>, 12> pending;
  for (int call = 0; auto& future : pending) future = std::async(std::launch::async, predict, call++ % 3);
  for (auto& future : pending) {
    const Prediction prediction = future.get();
    EXPECT_EQ(prediction.label, expected.begin().key());
    EXPECT_TRUE(prediction.probabilities.empty() && !prediction.unknown);
    ASSERT_EQ(prediction.scores.size(), expected.size());
    for (size_t label = 0; label < expected.size(); ++label)
      EXPECT_NEAR(prediction.scores[label], expected[predictor.classes()[label]].get<double>(), 1e-5);
  }
}

INSTANTIATE_TEST_SUITE_P(Models, StoredPredictor,
                         testing::Values("v1", "v1-attention", "v1-vb", "v1-em", "v1-infomax", "v1-deep", "v2-tuned"));

TEST(Predictor, RefusesWhatIsNotOneImage) {
  EXPECT_THROW(Predictor(in_source("README.md")), std::exception);
  const Predictor predictor(in_source("tests/formats/v1"));
  const std::vector<uint8_t> values(100);
  EXPECT_THROW(predictor.predict_pixels(values, 28, 28, 1), std::exception);
  EXPECT_THROW(predictor.predict_pixels(values, -10, -10, 1), std::exception);
  EXPECT_THROW(predictor.predict_bytes(std::as_bytes(std::span(values))), std::exception);
  EXPECT_THROW(predictor.predict_file(in_source("examples")), std::exception);
}

}  // namespace
}  // namespace flashcaps
