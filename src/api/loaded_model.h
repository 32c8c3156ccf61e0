#pragma once

#include "api/inputs.h"

namespace flashcaps::api {

// A model on its device, ready for images. Its const functions may run on several threads at once.
class LoadedModel {
 public:
  LoadedModel(const Path& path, const Compute& compute);

  const store::Classifier& classifier() const { return classifier_; }
  // The model's head then slides over the image.
  void enlarge(const ImageSize& size);

  // Visits the scores batch by batch, each [names.size(),classes] on the CPU.
  void score(const std::vector<Input>& inputs, const DataOptions& reading, const InputVisitor& visit) const;
  void predict(const std::vector<Input>& inputs, const DataOptions& reading, int64_t topk,
               const PredictionVisitor& visit) const;
  // -> [images,dims], on the CPU
  at::Tensor embed(const std::vector<Input>& inputs, const DataOptions& reading,
                   const std::optional<std::string>& features) const;

 private:
  at::Device device_;
  int64_t batch_size_;
  store::Classifier classifier_;
};

}  // namespace flashcaps::api
