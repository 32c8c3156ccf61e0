#pragma once

#include "data/preprocess.h"
#include "io/safetensors.h"
#include "models/model.h"
#include "store/provenance.h"
#include "store/run_records.h"
#include "tasks/measured.h"

namespace flashcaps::store {

inline constexpr int kModelFormat = 3;

// What a model says of a batch.
struct Verdict : tasks::Answers {
  models::Output output;
  at::Tensor unknown;  // bool [B]; undefined without a calibration

  // Of a measured task, which has only an `output`.
  tasks::Readings readings() const { return {output.logits, output.maps}; }
};

// What a model keeps of how it was trained.
struct Lineage {
  data::LayoutHints reading;
  Provenance provenance;
  bool learnt_deep_images = false;       // Of over eight bits. Its range then means something, even if it is empty.
  bool has_pretrained_backbone = false;  // A published one, through any number of runs; or one that never learns.
  std::optional<TransferredLayers> transferred;  // None if it started from no weights, or is of format 1.
  std::optional<TransferRates> transfer_rates;   // None if both are the run's `transfer_rate`.
  // Of a head that was cross-fitted: numbers of training images, and its linear term's held-out score with each.
  std::vector<std::pair<int64_t, double>> learning_curve;
};

// A network with all that is needed to use it: what a model file holds.
struct Classifier : Lineage {
  // Leaves the parameters unallocated.
  Classifier(const models::Preset& preset, config::ModelOptions options, std::shared_ptr<const tasks::Task> task,
             data::Preprocessing preprocessing, Lineage lineage = {});

  // `path` is a model file, or a run folder, which means its best model.
  static Classifier load(const io::Path& path, at::Device device);
  // The same; but the folder of a cross-validation gives the mean of its folds' models.
  static Classifier load_with_folds(const io::Path& path, at::Device device);
  // `name` is for messages.
  static Classifier parse(const io::Bytes& contents, const std::string& name, at::Device device);
  // Unless `with_weights`, the file need not have any, and the parameters stay unallocated.
  static Classifier from_file(io::TensorFile file, at::Device device, bool with_weights = true);
  io::TensorFile to_file(const nn::NamedTensors& weights, int64_t steps_taken) const;
  // To a file that the user names.
  void save(const io::Path& path) const;

  // As Model::features(). Those of folds with different backbones follow one another along the channels.
  at::Tensor features(const at::Tensor& images, nn::Mode mode) const;
  // Only with the images' `texture` does it say which are unknown. Any `logits` replace the head's.
  Verdict judge(const at::Tensor& features, const at::Tensor& texture = {}, const at::Tensor& logits = {}) const;
  // The probabilities are needed only with thresholds.
  at::Tensor decide(const at::Tensor& scores, const at::Tensor& probabilities) const;
  // The mean over its folds of what `of_one` gives for each one and its own features; without folds, its own.
  at::Tensor mean_over_folds(const at::Tensor& features,
                             const std::function<at::Tensor(const Classifier&, const at::Tensor&)>& of_one) const;
  // At most so many images should pass through it at once.
  int64_t batch_size_within(int64_t asked) const {
    return task->kind.is_measured ? std::min(asked, tasks::MeasuredTask::kImagesAtOnce) : asked;
  }
  bool has_one_backbone() const { return folds.empty() || folds_share_a_backbone; }
  // Throws if it has folds. `purpose` is for the message.
  void require_one_model(std::string_view purpose) const;
  // Of larger images than its own: each class's best score in any window, and the decision. No more is defined.
  Verdict judge_windows(const at::Tensor& features) const;
  bool has_thresholds() const { return calibration && calibration->thresholds.defined(); }
  // Those that decide, by their classes' names.
  std::vector<std::pair<std::string, double>> thresholds() const;

  const std::vector<std::string>& classes() const { return task->classes; }
  // The options of its preset, as JSON.
  Json settings() const { return config::to_json({options}, preset->keys); }

  // How to read images for it. `settings` are the user's layout hints.
  data::LoadOptions load_options(const Json& settings, bool strict) const;

  // A run that goes on from it finds labels and groups in the paths as it did, if they fit.
  void lend_patterns(data::ReadOptions& to) const;
  // The data of its own run, read as it was then.
  data::Dataset reopen_data(const std::string& data, data::LoadOptions asked) const;

  const models::Preset* preset;
  config::ModelOptions options;
  std::shared_ptr<const tasks::Task> task;
  data::Preprocessing preprocessing;
  std::optional<tasks::Calibration>
      calibration;                       // Only in the best model of a finished run that had validation images.
  int64_t step = 0;                      // At which it was saved.
  std::shared_ptr<models::Model> model;  // Of folds, the first one's.
  std::vector<Classifier> folds;
  bool folds_share_a_backbone = false;

 private:
  at::Tensor features_of_fold(const at::Tensor& features, size_t fold) const;
  Verdict judge_by_folds(const at::Tensor& features, const at::Tensor& texture) const;
};

// `path` itself or, if that is a run folder, its best model.
io::Path model_file_of(const io::Path& path);

// Throws unless a model may be written there. It replaces only another model.
void require_room_for_model(const io::Path& path);

// The first metadata of every safetensors file that we write, and the check on reading one.
std::map<std::string, std::string> file_stamp(const std::string& content, int version);
void require_stamp(const io::Path& path, const io::TensorFile& file, const std::string& content, int newest);

}  // namespace flashcaps::store
