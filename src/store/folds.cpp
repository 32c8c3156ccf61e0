// The models of a cross-validation, as one.
#include <ATen/ATen.h>

#include <set>

#include "store/classifier.h"
#include "store/run_folder.h"

namespace flashcaps::store {
namespace {

// Each fold has measured the range of deep images on its own. `images` are on the scale of `from`.
at::Tensor on_scale_of(const data::Preprocessing& to, const data::Preprocessing& from, const at::Tensor& images) {
  if (to.range == from.range) return images;
  return images.mul(from.range[1] - from.range[0]).add(from.range[0] - to.range[0]).div(to.range[1] - to.range[0]);
}

void require_alike(const Classifier& first, const Classifier& other, const io::Path& folder) {
  data::Preprocessing input = other.preprocessing;
  if (!input.range.empty() && !first.preprocessing.range.empty()) input.range = first.preprocessing.range;
  if (other.classes() != first.classes() || Json(input) != Json(first.preprocessing) ||
      other.settings() != first.settings() || other.calibration.has_value() != first.calibration.has_value())
    throw Error("{} is of another kind than the first fold, or has not finished; name one fold", folder.string());
}

// What decides for the mean of the folds. Each fold's own calibration gives its probabilities.
tasks::Calibration joined_calibration(const std::vector<Classifier>& folds) {
  tasks::Calibration joined = folds.front().calibration.value();
  std::vector<at::Tensor> thresholds, held_out;
  for (const Classifier& fold : folds) {
    const tasks::Calibration& own = fold.calibration.value();
    if (own.thresholds.defined()) thresholds.push_back(own.thresholds);
    if (own.held_out.defined()) held_out.push_back(own.held_out);
  }
  joined.thresholds = thresholds.size() == folds.size() ? at::stack(thresholds).mean(0) : at::Tensor();
  joined.held_out = held_out.empty() ? at::Tensor() : at::cat(held_out, 1);
  return joined;
}

}  // namespace

Classifier Classifier::load_with_folds(const io::Path& path, at::Device device) {
  if (!std::filesystem::exists(path / kFoldsFile)) return load(path, device);
  std::vector<Classifier> folds;
  std::set<uint64_t> backbones;
  for (int64_t number = 1, count = FoldPlan::read(path).count; number <= count; ++number) {
    const io::Path folder = folder_of_fold(path, number);
    if (!std::filesystem::exists(folder / kBestModelFile))
      throw Error("fold {} of {} has no model yet; go on with train --resume, or name one fold", number, path.string());
    backbones.insert(folds.emplace_back(load(folder, device)).model->digest_of_features());
    require_alike(folds.front(), folds.back(), folder);
  }
  Classifier all = folds.front();
  if (all.calibration) all.calibration = joined_calibration(folds);
  all.folds_share_a_backbone = backbones.size() == 1 && std::ranges::all_of(folds, [&](const Classifier& fold) {
                                 return fold.preprocessing.range == all.preprocessing.range;
                               });
  all.folds = std::move(folds);
  return all;
}

void Classifier::require_one_model(std::string_view purpose) const {
  if (!folds.empty())
    throw Error("{} needs one model, and this folder has one for each fold; name one, such as fold-1", purpose);
}

at::Tensor Classifier::features(const at::Tensor& images, nn::Mode mode) const {
  if (has_one_backbone()) return model->features(images, mode);
  std::vector<at::Tensor> all;
  all.reserve(folds.size());
  for (const Classifier& fold : folds)
    all.push_back(fold.model->features(on_scale_of(fold.preprocessing, preprocessing, images), mode));
  return at::cat(all, 1);
}

at::Tensor Classifier::features_of_fold(const at::Tensor& features, size_t fold) const {
  const int64_t channels = model->backbone->shape.channels;
  return has_one_backbone() ? features : features.narrow(1, static_cast<int64_t>(fold) * channels, channels);
}

at::Tensor Classifier::mean_over_folds(
    const at::Tensor& features, const std::function<at::Tensor(const Classifier&, const at::Tensor&)>& of_one) const {
  if (folds.empty()) return of_one(*this, features);
  std::vector<at::Tensor> all(folds.size());
  for (size_t fold = 0; fold < folds.size(); ++fold) all[fold] = of_one(folds[fold], features_of_fold(features, fold));
  return at::stack(all).mean(0);
}

Verdict Classifier::judge_by_folds(const at::Tensor& features, const at::Tensor& texture) const {
  std::vector<Verdict> all(folds.size());
  for (size_t fold = 0; fold < folds.size(); ++fold)
    all[fold] = folds[fold].judge(features_of_fold(features, fold), texture);
  const auto mean = [&](const auto& part_of) {
    std::vector<at::Tensor> parts(all.size());
    std::ranges::transform(all, parts.begin(), part_of);
    return parts.front().defined() ? at::stack(parts).to(at::kFloat).mean(0) : at::Tensor();
  };
  Verdict verdict = all.front();
  verdict.output.scores = mean([](const Verdict& of) { return of.output.scores; });
  if (task->kind.is_measured) {
    verdict.output.logits = mean([](const Verdict& of) { return of.output.logits; });
    verdict.output.maps = mean([](const Verdict& of) { return of.output.maps; });
    return verdict;
  }
  verdict.probabilities = mean([](const Verdict& of) { return of.probabilities; });
  verdict.ranking = calibration ? task->ranking_of(verdict.probabilities) : verdict.output.scores;
  verdict.predicted = decide(verdict.output.scores, verdict.probabilities);
  if (verdict.unknown.defined()) verdict.unknown = mean(&Verdict::unknown) > 0.5;
  return verdict;
}

}  // namespace flashcaps::store
