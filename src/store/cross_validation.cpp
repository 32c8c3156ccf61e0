#include "store/cross_validation.h"

#include <ATen/ATen.h>

namespace flashcaps::store {
namespace {

constexpr const char* kValidatedDigests = "provenance.cross_validation.digests";
constexpr const char* kValidatedFolds = "provenance.cross_validation.folds";
constexpr const char* kValidatedLogits = "provenance.cross_validation.logits";

}  // namespace

CrossValidation::CrossValidation(const data::Subset& images, at::Tensor folds, at::Tensor logits)
    : digests_(at::empty({images.size()}, at::kLong)), folds_(std::move(folds)), logits_(std::move(logits)) {
  for (auto* digest = digests_.data_ptr<int64_t>(); const data::Sample& sample : images.samples())
    *digest++ = static_cast<int64_t>(sample.facts().digest);
  index();
}

void CrossValidation::index() {
  for (int64_t at = 0; at < digests_.size(0); ++at) positions_.emplace(digests_.const_data_ptr<int64_t>()[at], at);
}

at::Tensor CrossValidation::positions_of(const data::Split& split, std::span<const int64_t> rows) const {
  std::vector<int64_t> positions(rows.size());
  std::ranges::transform(rows, positions.begin(),
                         [&](int64_t row) { return positions_.at(split.samples[row].facts().digest); });
  return at::tensor(positions);
}

CrossValidation CrossValidation::take_from(io::TensorFile& file, int64_t classes) {
  CrossValidation found;
  if (!file.tensors.contains(kValidatedDigests)) return found;
  const int64_t count = file.tensors.at(kValidatedDigests).numel();
  const auto take = [&](const char* name, at::ScalarType type, at::IntArrayRef shape) {
    const auto node = file.tensors.extract(name);
    if (node.empty() || node.mapped().scalar_type() != type || node.mapped().sizes() != shape)
      throw Error("the tensor {} is missing, or of another type or shape", name);
    return node.mapped().clone();
  };
  found.digests_ = take(kValidatedDigests, at::kLong, {count});
  found.folds_ = take(kValidatedFolds, at::kLong, {count});
  found.logits_ = take(kValidatedLogits, at::kFloat, {count, classes});
  found.index();
  return found;
}

void CrossValidation::add_to(io::TensorFile& file) const {
  if (!empty())
    file.tensors.insert({{kValidatedDigests, digests_}, {kValidatedFolds, folds_}, {kValidatedLogits, logits_}});
}

}  // namespace flashcaps::store
