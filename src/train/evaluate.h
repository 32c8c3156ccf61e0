#pragma once

#include "train/kept_features.h"
#include "train/metrics.h"
#include "train/team.h"

namespace flashcaps::train {

// Means over images, of loss terms and of being right.
class Tally {
 public:
  // A batch's sums, still on its device. Those of several batches add up. scores [B,classes], labels [B]
  static at::Tensor sums_of(const at::Tensor& scores, const at::Tensor& labels,
                            const std::vector<models::LossTerm>& terms);
  // `terms` give the names.
  void add(const at::Tensor& sums, const std::vector<models::LossTerm>& terms);
  void add(const Tally& other);

  int64_t count() const { return count_; }
  // Over the images that have labels.
  double accuracy() const;
  double loss() const;
  // {"margin": mean, ...}
  Json terms() const;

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
  const KeptFeatures* kept_features = nullptr;  // Used unless empty.
};

// A model's scores on labelled images: in fp32, with the losses as they are at the end of training.
class Evaluation {
 public:
  void add(const Classifier& classifier, const data::Subset& subset, const EvalOptions& options);

  // Makes it that of every rank's images.
  void gather(const Team& team);

  double loss() const { return tally_.loss(); }
  // `groups` are as measure()'s.
  Metrics metrics(std::span<const int32_t> groups = {}) const { return measure(scores_, labels_, groups); }

 private:
  Tally tally_;
  std::vector<float> scores_;  // [images,classes]
  std::vector<int64_t> labels_;
};

Evaluation evaluate(const Classifier& classifier, const data::Subset& subset, const EvalOptions& options);

}  // namespace flashcaps::train
