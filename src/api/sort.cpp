// `predict --sort-into`.
#include <ATen/ATen.h>

#include "api/loaded_model.h"
#include "io/sorted_folder.h"
#include "tasks/losses.h"

namespace flashcaps::api {
namespace {

constexpr double kUsualLeastConfidence = 0.7;

// The probability of the least sure of a decision's parts; for one label, that of the class. -> [B]
at::Tensor confidence_of(const at::Tensor& probabilities, const at::Tensor& predicted) {
  return at::where(tasks::indicators(predicted, probabilities.size(1)) > 0, probabilities, 1 - probabilities).amin(1);
}

// The held-out images, the surest first.
struct HeldOut {
  explicit HeldOut(const store::Classifier& classifier) {
    const at::Tensor& stored = classifier.calibration.value().held_out;
    const at::Tensor predicted = classifier.decide(stored[0], stored[0]);
    const auto [sorted, order] = confidence_of(stored[0], predicted).cpu().to(at::kDouble).sort(0, true);
    const at::Tensor is_right = (tasks::indicators(predicted, stored.size(2)) == stored[1]).all(1).cpu();
    confidences = sorted;
    counts = at::arange(1, sorted.size(0) + 1, at::kDouble);
    precisions = is_right.index_select(0, order).cumsum(0) / counts;
  }

  // The least at which the precision is still the wanted one, after one standard error is taken off as Wilson does.
  std::optional<double> least_confidence_for(double wanted) const {
    const at::Tensor spread = (precisions * (1 - precisions) / counts + 0.25 / counts.square()).sqrt();
    const at::Tensor cautious = (precisions + 0.5 / counts - spread) / (1 + 1 / counts);
    const at::Tensor ends_a_tie = confidences > at::cat({confidences.slice(0, 1), confidences.new_full({1}, -1)});
    const at::Tensor enough = confidences.masked_select((cautious >= wanted) & ends_a_tie);
    return enough.numel() > 0 ? std::optional(enough.min().item<double>()) : std::nullopt;
  }

  at::Tensor confidences, counts, precisions;  // The last two are of the images up to each.
};

void choose_confidence(const store::Classifier& classifier, std::optional<double> precision, SortResult& result) {
  const bool has_held_out = classifier.calibration && classifier.calibration->held_out.defined();
  if (precision && !has_held_out)
    throw Error("--precision needs held-out predictions, which this model lacks; train again with it as --weights");
  result.least_confidence = classifier.calibration ? kUsualLeastConfidence : 0;
  if (!has_held_out) return;
  const HeldOut held_out(classifier);
  const std::optional<double> least = precision ? held_out.least_confidence_for(*precision) : kUsualLeastConfidence;
  if (!least) {
    throw Error(
        "no share of the model's {} held-out images shows a precision of {:g}%; ask for less, or label more images",
        held_out.counts.size(0), 100 * precision.value_or(0));
  }
  result.least_confidence = *least;
  const auto sure = (held_out.confidences >= *least).sum().item<int64_t>();
  result.held_out_share = static_cast<double>(sure) / static_cast<double>(held_out.counts.size(0));
  if (sure > 0) result.held_out_precision = held_out.precisions[sure - 1].item<double>();
}

bool lies_within(const Path& path, const Path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

SortResult sort_images(const PredictRequest& images, const SortRequest& request) {
  namespace fs = std::filesystem;
  if (request.precision && !(*request.precision > 0 && *request.precision < 1))
    throw UsageError("a precision is above 0 and below 100%, such as 0.98 or 98%; no images can promise all");
  if (request.folder.empty()) throw UsageError("--sort-into needs the name of a folder");
  const Path root = fs::weakly_canonical(fs::absolute(request.folder) / "any").parent_path();
  for (const Path& source : images.paths) {
    if (lies_within(fs::weakly_canonical(fs::absolute(source)), root))
      throw UsageError("{} lies within the folder to sort into; choose a new folder", source.string());
  }
  const LoadedModel model(images.model, images.compute);
  const store::Classifier& classifier = model.classifier();
  classifier.task->require(tasks::Need::kClasses, "--sort-into");
  SortResult result{request.folder};
  choose_confidence(classifier, request.precision, result);

  Inputs inputs({images.paths.begin(), images.paths.end()}, classifier, images.reading);
  std::set<Path> listed;  // A file may be named twice, and the copies may lie among the sources.
  inputs.keep_files("--sort-into", [&](const Path& file) {
    const Path place = fs::weakly_canonical(fs::absolute(io::folder_of(file))) / file.filename();
    return !lies_within(place, root) && listed.insert(place).second;
  });

  enum Apart : uint8_t { kUnknown, kDoubtful, kNoLabel, kFirstClass };
  std::vector<std::string> names{"_unknown", "_doubtful", "_no label"};
  std::ranges::copy(classifier.classes(), std::back_inserter(names));
  names = io::SortedFolder::safe_names(names);
  std::vector<int64_t> counts(names.size());
  io::SortedFolder sorted(root);
  model.score(inputs, [&](const InputBatch& batch, const store::Verdict& verdict) {
    const at::Tensor chosen = tasks::indicators(verdict.predicted, std::ssize(classifier.classes()));
    const at::Tensor confidences =
        confidence_of(verdict.probabilities.defined() ? verdict.probabilities : chosen, verdict.predicted);
    for (int64_t row = 0; row < chosen.size(0); ++row) {
      const bool is_unknown = verdict.unknown.defined() && verdict.unknown[row].item<bool>();
      const bool is_sure = !is_unknown && confidences[row].item<double>() >= result.least_confidence;
      const at::Tensor labels = chosen[row].nonzero() + int64_t{kFirstClass};
      std::vector<int64_t> folders(labels.const_data_ptr<int64_t>(), labels.const_data_ptr<int64_t>() + labels.numel());
      if (!is_sure || folders.empty()) folders = {is_unknown ? kUnknown : is_sure ? kNoLabel : kDoubtful};
      bool is_new = false;
      for (const int64_t folder : folders) {
        is_new |= sorted.add(batch.files[row], names[folder], folders.size() == 1);
        ++counts[folder];
      }
      ++result.count;
      ++(is_unknown ? result.unknown : is_sure ? result.sorted : result.doubtful);
      result.already_there += is_new ? 0 : 1;
    }
  });
  for (size_t folder = 0; folder < names.size(); ++folder) {
    if (counts[folder] > 0) result.folders.emplace_back(names[folder], counts[folder]);
  }
  return result;
}

}  // namespace flashcaps::api
