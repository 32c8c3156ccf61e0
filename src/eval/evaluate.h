#pragma once

#include "data/batches.h"
#include "eval/scores.h"
#include "store/classifier.h"
#include "tasks/metrics.h"
#include "tasks/outcomes.h"

namespace flashcaps::eval {

// Means over images, of loss terms and of being right.
class Tally {
 public:
  // A batch's sums, still on its device. Those of several batches add up. scores [B,classes]
  static at::Tensor sums_of(const tasks::Task& task, const at::Tensor& scores, const at::Tensor& labels,
                            const std::vector<models::LossTerm>& terms);
  // `terms` give the names.
  void add(const at::Tensor& sums, const std::vector<models::LossTerm>& terms);
  void add(const Tally& other);

  int64_t count() const { return count_; }
  // Over the images that have labels.
  double accuracy() const;
  double loss() const;
  std::map<std::string, double> terms() const;

  // For the state to resume.
  Json to_json() const {
    return {{"count", count_}, {"unlabelled", unlabelled_}, {"correct", correct_}, {"sums", term_sums_}};
  }
  static Tally from_json(const Json& saved);

 private:
  double mean(double sum) const { return sum / static_cast<double>(count_); }

  int64_t count_ = 0;
  int64_t unlabelled_ = 0;
  int64_t correct_ = 0;
  std::map<std::string, double> term_sums_;
};

struct EvalOptions {
  int64_t batch_size;
  at::Device device;
  // Each class of the data as a class of the model; empty if they are the same.
  std::vector<int64_t> class_map;
  std::function<void()> after_batch = [] {};
  // In place of Model::features, if they are known already.
  std::function<at::Tensor(const data::Split&, const data::Batch&)> features;
  std::function<void(const store::Verdict&)> on_verdict;  // May be empty.
  bool shows_progress = false;
  int64_t folds = 0;  // If not 0, the images take the logits that the model has stored for them.

  // The folds' heads share most of their images, so their errors go together (Nadeau and Bengio, 2003).
  double variance_factor() const {
    return folds > 1 ? 1 + static_cast<double>(folds) / static_cast<double>(folds - 1) : 1;
  }
  EvalOptions on(const Caveats& selection) const {
    EvalOptions own = *this;
    own.folds = selection.folds;
    return own;
  }
};

inline at::Tensor features_of(const store::Classifier& classifier, const data::Split& split, const data::Batch& batch,
                              const EvalOptions& options) {
  const at::Tensor kept = options.features ? options.features(split, batch) : at::Tensor();
  return kept.defined() ? kept : classifier.features(batch.images, nn::Mode::kPredict);
}

// Undefined unless the options ask for them.
inline at::Tensor stored_logits(const store::Classifier& classifier, const data::Split& split, const data::Batch& batch,
                                const EvalOptions& options) {
  return options.folds > 0 ? classifier.provenance.cross_validation.logits_of(split, batch.rows).to(options.device)
                           : at::Tensor();
}

// A model's scores on labelled images: in fp32, with the losses as they are at the end of training.
class Evaluation {
 public:
  Evaluation() = default;
  Evaluation(const store::Classifier& classifier, const std::vector<data::Subset>& subsets, const EvalOptions& options);

  // For joining the evaluations of several ranks.
  Json to_json() const { return {{"tally", tally_.to_json()}, {"outcomes", outcomes_}}; }
  static Evaluation joined(const std::vector<Json>& parts);

  double loss() const { return tally_.loss(); }
  // Empty for a model without labels.
  const tasks::Outcomes& outcomes() const& { return outcomes_; }
  tasks::Outcomes outcomes() && { return std::move(outcomes_); }
  // Without intervals, for every epoch.
  std::optional<tasks::Metrics> metrics() const {
    return outcomes_.size() > 0 ? std::optional(tasks::measure(outcomes_, false)) : std::nullopt;
  }

 private:
  Tally tally_;
  tasks::Outcomes outcomes_;
};

inline Evaluation evaluate(const store::Classifier& classifier, const data::Subset& subset,
                           const EvalOptions& options) {
  return {classifier, {subset}, options};
}

}  // namespace flashcaps::eval
