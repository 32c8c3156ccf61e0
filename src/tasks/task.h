// What a model is to learn. A task owns the targets, the losses, the decision, the calibration and what a prediction
// says, so that nothing else needs to know which one it is.
#pragma once

#include "config/table.h"
#include "data/dataset.h"
#include "tasks/calibration.h"
#include "tasks/outcomes.h"
#include "tasks/prediction.h"

namespace flashcaps::tasks {

class Task;
class MeasuredTask;

struct TaskKind {
  std::string name;
  bool (*suits)(const data::Dataset& dataset);
  std::shared_ptr<const Task> (*make)(const TaskKind& kind, std::vector<std::string> classes);
  std::string score_kind = "softmax";  // Of a head that has logits.
  bool classes_compete = true;         // Evidence for one is evidence against the others.
  bool is_judged_by_probes = false;    // Its model has no answers to score, so probes of its features stand in.
  config::Values defaults;
  // The rest are for a MeasuredTask, whose defaults also overrule those of the weights.
  bool is_measured = false;
  std::optional<ImageSize> (*input_size)(const data::Dataset& dataset) = nullptr;  // In place of the weights'.
  bool (*learns_from)(const data::Sample& sample) = nullptr;                       // Null if from all.
};

#define TASK(name) const TaskKind& name##_task();
#include "tasks/table.inc"
#undef TASK
const TaskKind& task_for(const data::Dataset& dataset);
// Throws for a name that none has.
const TaskKind& task_named(std::string_view wanted);

// What a command may need a model to give.
enum class Need : uint8_t { kAnswers, kClasses, kOneAnswer };

// Of a batch.
struct Answers {
  at::Tensor ranking;        // [B,classes], as in Outcomes
  at::Tensor predicted;      // As decide() gives them.
  at::Tensor probabilities;  // [B,classes]; undefined without a calibration
};

class Task {
 public:
  Task(const TaskKind& kind, std::vector<std::string> classes) : kind(kind), classes(std::move(classes)) {}
  virtual ~Task() = default;

  // Null if its answers are classes, or it has none.
  virtual const MeasuredTask* measured() const { return nullptr; }
  bool answers_with_classes() const { return !kind.is_judged_by_probes && !kind.is_measured; }
  virtual int64_t logits_per_image() const { return std::ssize(classes); }
  // `purpose` is for the message.
  virtual void require(Need need, std::string_view purpose) const = 0;
  // Throws unless it can be learnt from images that have so many of each class.
  virtual void require_learnable(std::span<const int64_t> counts) const;
  virtual std::string output_name(int64_t output) const { return classes[output]; }

  // A batch's labels -> what the losses take, as in losses.h. `class_map` gives each class of the data as one of the
  // model's, or -1; it is undefined if they are the same.
  virtual at::Tensor targets(const at::Tensor& labels, const at::Tensor& class_map) const = 0;
  // Below, logits, lengths and scores are [B,classes], and a loss is the mean over the batch. `smoothing` is the
  // fraction of a target that is spread over all classes.
  virtual at::Tensor scores_of(const at::Tensor& logits) const = 0;
  virtual at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing) const = 0;
  // Logits at which that loss is least near the lengths that the margin loss asks for.
  virtual at::Tensor logits_of_lengths(const at::Tensor& lengths, double smoothing) const = 0;

  // Without thresholds. The result has the shape of the targets.
  virtual at::Tensor decide(const at::Tensor& scores) const = 0;
  // The same from bool [B,classes]: whether each probability reaches its threshold.
  virtual at::Tensor decide_by_thresholds(const at::Tensor& passes, const Calibration& calibration) const = 0;
  // The one class that stands for each decision. -> [B]
  virtual at::Tensor leading(const at::Tensor& scores, const at::Tensor& predicted) const = 0;

  // How many learnt and held-out images calibrate() can use. `has_logits` is whether the model's head has.
  virtual std::pair<int64_t, int64_t> images_to_calibrate(bool has_logits) const = 0;
  // Fits what turns logits into probabilities. `selection_bias` is the part of the accuracy on the held-out images that
  // comes from choosing the best epoch on them.
  virtual void calibrate(Calibration& calibration, const Examples& learnt, const Examples& held_out, bool has_logits,
                         double selection_bias) const = 0;
  // The ranking and the probabilities. `examples` need no targets.
  virtual Answers calibrated(const Calibration& calibration, const Examples& examples) const = 0;
  // Outcomes::ranking_of(), for a batch of a calibrated model.
  at::Tensor ranking_of(const at::Tensor& probabilities) const;
  // Readies the calibration for new thresholds, and returns the classes that get one.
  virtual std::vector<int64_t> start_thresholds(Calibration& calibration,
                                                const std::optional<std::string>& asked) const = 0;

  // Still without any image.
  Outcomes outcomes(bool is_calibrated, std::vector<int32_t> groups) const;
  // From one image's scores, its probabilities unless those are empty, and its row of the decisions.
  virtual Prediction predict(std::span<const float> scores, std::span<const float> probabilities,
                             const at::Tensor& decided, int64_t topk) const = 0;
  // Throws for a name that no class has.
  int64_t class_named(const std::string& name) const;

  const TaskKind& kind;
  const std::vector<std::string> classes;

 protected:
  // The first `most` of these outputs, the best first.
  std::vector<Prediction::Candidate> ranked(std::vector<int64_t> outputs, int64_t most, std::span<const float> scores,
                                            std::span<const float> probabilities) const;
  std::vector<int64_t> all_classes() const;
};

// The `make` of a TaskKind.
template <class Derived>
std::shared_ptr<const Task> construct(const TaskKind& kind, std::vector<std::string> classes) {
  return std::make_shared<Derived>(kind, std::move(classes));
}

inline std::shared_ptr<const Task> make_task(const TaskKind& kind, std::vector<std::string> classes) {
  const TaskKind& own = classes.empty() ? no_labels_task() : kind;
  return own.make(own, std::move(classes));
}

}  // namespace flashcaps::tasks
