#pragma once

#include "api/inputs.h"

namespace flashcaps::api {

// A model on its device, ready for images. Its const functions may run on several threads at once.
class LoadedModel {
 public:
  LoadedModel(const Path& path, const Compute& compute);

  const train::Classifier& classifier() const { return classifier_; }
  // The model's head then slides over the image.
  void enlarge(const ImageSize& size);

  struct Scores {
    std::vector<std::string> names;
    at::Tensor values;  // [images,classes], on the CPU
  };
  Scores score(const std::vector<Input>& inputs, const Reading& reading) const;
  // The result of `predict`.
  Json predict(const std::vector<Input>& inputs, const Reading& reading, int64_t topk) const;
  // -> [images,dims], on the CPU
  at::Tensor embed(const std::vector<Input>& inputs, const Reading& reading,
                   const std::optional<std::string>& features) const;

 private:
  at::Device device_;
  int64_t batch_size_;
  train::Classifier classifier_;
};

}  // namespace flashcaps::api
