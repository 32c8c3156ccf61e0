#pragma once

#include "api/inputs.h"

namespace flashcaps::api {

// Of a batch, on the CPU. Its `output` has only the scores. The probabilities and `unknown` are undefined if the model
// has no calibration, or the images are enlarged.
using ScoreVisitor = std::function<void(const InputBatch& batch, const store::Verdict& verdict)>;

// A model on its device, ready for images. Its const functions may run on several threads at once.
class LoadedModel {
 public:
  LoadedModel(const Path& path, const Compute& compute);
  // Unless `with_weights`, its caller lends it those for each call.
  LoadedModel(const io::TensorFile& file, const Compute& compute, bool with_weights);

  const store::Classifier& classifier() const { return classifier_; }
  at::Device device() const { return device_; }
  // The model's head then slides over the image.
  void enlarge(const ImageSize& size);

  void score(const Inputs& inputs, const ScoreVisitor& visit) const;
  // In its place, for a measured task.
  void measure(const Inputs& inputs, const PredictionVisitor& visit) const;
  void predict(const std::vector<Input>& inputs, const DataOptions& reading, int64_t topk,
               const PredictionVisitor& visit) const;
  // Of one row of what score() gives.
  tasks::Prediction prediction_of(const store::Verdict& batch, int64_t row, int64_t topk) const;
  // -> [images,dims], on the CPU
  at::Tensor embed(const std::vector<Input>& inputs, const DataOptions& reading,
                   const std::optional<std::string>& features) const;
  // The request's model and compute are not used.
  EvalResult evaluate(const EvalRequest& request) const;

 private:
  at::Device device_;
  int64_t batch_size_;
  bool is_enlarged_ = false;
  store::Classifier classifier_;
};

}  // namespace flashcaps::api
