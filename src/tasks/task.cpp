#include "tasks/task.h"

#include <numeric>

#include "base/errors.h"

namespace flashcaps::tasks {

const TaskKind& task_for(const data::Dataset& dataset) {
#define TASK(name) \
  if (name##_task().suits(dataset)) return name##_task();
#include "tasks/table.inc"
#undef TASK
  throw Error("flashcaps has no task for this data");
}

const TaskKind& task_named(std::string_view wanted) {
#define TASK(task) \
  if (task##_task().name == wanted) return task##_task();
#include "tasks/table.inc"
#undef TASK
  throw Error("flashcaps has no task {:?}", wanted);
}

void Task::require_learnable(std::span<const int64_t> counts) const {
  const int64_t absent = std::ranges::count(counts, 0);
  if (absent == std::ssize(counts)) throw Error("no training image has a label");
  if (absent == 0) return;
  warn(fmt::format("{} classes, such as {:?}, have no training images and cannot be learnt", absent,
                   classes[std::ranges::find(counts, 0) - counts.begin()]));
}

Outcomes Task::outcomes(bool is_calibrated, std::vector<int32_t> groups) const {
  Outcomes none{kind.is_measured ? 0 : std::ssize(classes), !kind.classes_compete, is_calibrated};
  none.ranking.reserve(groups.size() * classes.size());
  none.groups = std::move(groups);
  return none;
}

at::Tensor Task::ranking_of(const at::Tensor& probabilities) const {
  const at::Tensor logs = probabilities.clamp_min(1e-30).log();
  return kind.classes_compete ? logs : logs - probabilities.neg().add(1).clamp_min(1e-8).log();
}

int64_t Task::class_named(const std::string& name) const {
  const auto found = std::ranges::find(classes, name);
  if (found == classes.end()) throw unknown_name("class", name, classes);
  return found - classes.begin();
}

std::vector<Prediction::Candidate> Task::ranked(std::vector<int64_t> outputs, int64_t most,
                                                std::span<const float> scores,
                                                std::span<const float> probabilities) const {
  const auto last = outputs.begin() + std::min(most, std::ssize(outputs));
  std::ranges::partial_sort(outputs, last, {}, [&](int64_t output) { return std::pair(-scores[output], output); });
  std::vector<Prediction::Candidate> best;
  for (const int64_t output : std::span(outputs.begin(), last))
    best.push_back(
        {classes[output], scores[output], probabilities.empty() ? std::nullopt : std::optional(probabilities[output])});
  return best;
}

std::vector<int64_t> Task::all_classes() const {
  std::vector<int64_t> all(classes.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

}  // namespace flashcaps::tasks
