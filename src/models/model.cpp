#include "models/model.h"

#include <ATen/ATen.h>

#include "base/errors.h"
#include "models/families.h"

namespace flashcaps::models {

Model::Model(const Task& task)
    : input_mean_(parameters.declare({.name = kInputMean, .shape = {task.channels}, .rate = 0})),
      input_std_(parameters.declare({.name = kInputStd, .shape = {task.channels}, .rate = 0})) {}

at::Tensor Model::normalise(const at::Tensor& images) const {
  return (images - input_mean_.value.view({-1, 1, 1})) / input_std_.value.view({-1, 1, 1});
}

const std::vector<Family>& families() {
  static const std::vector<Family> all{capsnet_family(), attention_capsnet_family(), extractor_family(), cnn_family(),
                                       resnet18_family()};
  return all;
}

const Family& family_named(std::string_view name) { return find_named("model", name, families()); }

}  // namespace flashcaps::models
