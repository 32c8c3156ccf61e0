#include "tasks/metrics.h"

#include <algorithm>
#include <cmath>

#include "base/host.h"
#include "tasks/intervals.h"
#include "tasks/ranking.h"

namespace flashcaps::tasks {
namespace {

constexpr size_t kLargestConfusionMatrix = 1000;

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

// Of the classes for which `value` gives one.
template <class Value>
std::optional<double> mean_over(const std::vector<ClassMetrics>& classes, const Value& value) {
  double sum = 0;
  double count = 0;
  for (const ClassMetrics& of_class : classes) {
    const std::optional<double> term = value(of_class);
    sum += term.value_or(0);
    count += term ? 1 : 0;
  }
  return count > 0 ? std::optional(sum / count) : std::nullopt;
}

// The mean gap between a probability and how often it comes true, in 15 bins of equal width. That is the best class's,
// or of several labels every one's.
double calibration_error(const Outcomes& outcomes) {
  constexpr size_t kBins = 15;
  std::array<double, kBins> gaps{};
  double count = 0;
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    const auto values = std::span(outcomes.ranking).subspan(image * outcomes.classes, outcomes.classes);
    const int64_t first = outcomes.has_several_labels ? 0 : std::ranges::max_element(values) - values.begin();
    for (int64_t label = first; label < (outcomes.has_several_labels ? outcomes.classes : first + 1);
         ++label, ++count) {
      const double probability = outcomes.probability(image, label);
      gaps.at(std::min(kBins - 1, static_cast<size_t>(probability * kBins))) +=
          probability - (outcomes.has(image, label) ? 1 : 0);
    }
  }
  double total = 0;
  for (const double gap : gaps) total += std::abs(gap);
  return total / count;
}

double ranked_accuracy(const Outcomes& outcomes) {
  double right = 0;
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    float least_own = INFINITY;
    float most_other = -INFINITY;
    for (int64_t label = 0; label < outcomes.classes; ++label) {
      const float value = outcomes.ranking[image * outcomes.classes + label];
      if (outcomes.has(image, label)) {
        least_own = std::min(least_own, value);
      } else {
        most_other = std::max(most_other, value);
      }
    }
    right += least_own > most_other ? 1 : 0;
  }
  return right / static_cast<double>(outcomes.size());
}

void measure_decisions(const Outcomes& outcomes, Metrics& metrics) {
  std::vector<double> hits(outcomes.classes);
  std::map<Outcomes::Labels, double> answers;
  double right = 0;
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    const auto& [truth, predicted] = std::tie(outcomes.truth[image], outcomes.predicted[image]);
    if (!outcomes.has_several_labels) ++metrics.confusion[{truth.front(), predicted.front()}];
    for (const int32_t label : truth) ++metrics.classes[label].count;
    for (const int32_t label : predicted) {
      ++metrics.classes[label].predicted;
      hits[label] += outcomes.has(image, label) ? 1 : 0;
    }
    right += truth == predicted ? 1 : 0;
    metrics.majority_share = std::max(metrics.majority_share, ++answers[truth]);
  }
  const auto images = static_cast<double>(metrics.count);
  double all_hits = 0;
  double all_named = 0;
  for (int64_t label = 0; label < outcomes.classes; ++label) {
    ClassMetrics& of_class = metrics.classes[label];
    const auto own = static_cast<double>(of_class.count);
    const auto predicted = static_cast<double>(of_class.predicted);
    of_class.precision = ratio(hits[label], predicted);
    of_class.recall = ratio(hits[label], own);
    of_class.specificity = ratio(images - own - (predicted - hits[label]), images - own);
    of_class.f1 = ratio(2 * hits[label], own + predicted);
    all_hits += hits[label];
    all_named += own + predicted;
  }
  metrics.accuracy = right / images;
  metrics.majority_share /= images;
  const auto is_scored = [&](const ClassMetrics& of) {
    return of.count > 0 && (!outcomes.has_several_labels || of.count < metrics.count);
  };
  metrics.lacks_a_class = !std::ranges::all_of(metrics.classes, is_scored);
  metrics.balanced_accuracy = mean_over(metrics.classes, [&](const ClassMetrics& of) {
                                const double balanced =
                                    outcomes.has_several_labels ? (of.recall + of.specificity) / 2 : of.recall;
                                return is_scored(of) ? std::optional(balanced) : std::nullopt;
                              }).value_or(0);
  metrics.f1 =
      mean_over(metrics.classes, [&](const ClassMetrics& of) {
        return outcomes.has_several_labels || of.count + of.predicted > 0 ? std::optional(of.f1) : std::nullopt;
      }).value_or(0);
  if (outcomes.has_several_labels) metrics.micro_f1 = ratio(2 * all_hits, all_named);
}

void measure_rankings(const Outcomes& outcomes, bool with_intervals, Metrics& metrics) {
  const auto own_images = images_by_class(outcomes);
  std::vector<double> influences(outcomes.size());
  std::vector<Estimate> areas;
  int64_t fewest = INT64_MAX;
  for (int64_t label = 0; label < outcomes.classes; ++label) {
    if (own_images[label].empty()) continue;
    const ClassRanking ranking(outcomes, label, own_images[label]);
    ClassMetrics& of_class = metrics.classes[label];
    of_class.auc = ranking.auc();
    of_class.average_precision = ranking.average_precision();
    if (!of_class.auc || !with_intervals) continue;
    check_interrupt();
    std::vector<double> own = ranking.influences();
    for (double& influence : own) influence *= std::sqrt(outcomes.variance_factor);
    const Sides sides = sides_of(own_images[label], outcomes);
    of_class.auc_interval = auc_interval(*of_class.auc, own, outcomes.groups, sides);
    std::ranges::transform(influences, own, influences.begin(), std::plus());
    fewest = std::min(fewest, sides.fewer());
    areas.push_back({*of_class.auc, *of_class.auc_interval});
  }
  metrics.auc = mean_over(metrics.classes, [](const ClassMetrics& of) { return of.auc; });
  if (outcomes.has_several_labels)
    metrics.mean_average_precision =
        mean_over(metrics.classes, [](const ClassMetrics& of) { return of.average_precision; });
  if (areas.empty() || metrics.lacks_a_class) return;
  for (double& influence : influences) influence /= static_cast<double>(areas.size());
  metrics.auc_interval =
      outcomes.is_binary() ? areas.front().interval : mean_auc_interval(areas, influences, outcomes.groups, fewest);
}

}  // namespace

Metrics measure(const Outcomes& outcomes, bool with_intervals) {
  Metrics metrics{.count = outcomes.size(), .classes = std::vector<ClassMetrics>(outcomes.classes)};
  measure_decisions(outcomes, metrics);
  measure_rankings(outcomes, with_intervals, metrics);
  if (outcomes.has_several_labels) metrics.ranked_accuracy = ranked_accuracy(outcomes);
  if (with_intervals) metrics.interval = accuracy_interval(outcomes);
  if (outcomes.is_calibrated) metrics.calibration_error = calibration_error(outcomes);
  return metrics;
}

std::vector<std::pair<std::string, std::optional<double>>> Metrics::summary() const {
  const auto of_all_classes = [&](std::optional<double> mean) { return lacks_a_class ? std::nullopt : mean; };
  // The F1 of several labels counts a missing one as 0, and so does not drop it.
  std::vector<std::pair<std::string, std::optional<double>>> all{
      {"accuracy", accuracy},
      {"balanced_accuracy", of_all_classes(balanced_accuracy)},
      {"macro_f1", micro_f1 ? f1 : of_all_classes(f1)},
      {"roc_auc", of_all_classes(auc)},
      {"calibration_error", calibration_error}};
  if (micro_f1)
    all.insert(all.end(), {{"mean_average_precision", mean_average_precision},
                           {"micro_f1", micro_f1},
                           {"exact_match", accuracy},
                           {"ranked_accuracy", ranked_accuracy}});
  return all;
}

std::optional<double> Metrics::named(const std::string& name) const {
  for (const auto& [known, value] : summary()) {
    if (known == name) return value;
  }
  return std::nullopt;
}

std::optional<size_t> Metrics::only_prediction() const {
  const auto found = std::ranges::find(classes, count, &ClassMetrics::predicted);
  return found == classes.end() || majority_share == 1 || micro_f1 ? std::nullopt
                                                                   : std::optional<size_t>(found - classes.begin());
}

Json Metrics::to_json(const std::vector<std::string>& names) const {
  Json per_class = Json::array();
  for (size_t label = 0; label < classes.size(); ++label) {
    const ClassMetrics& of = classes[label];
    per_class.push_back({{"class", names[label]},
                         {"count", of.count},
                         {"precision", of.precision},
                         {"recall", of.recall},
                         {"specificity", of.specificity},
                         {"f1", of.f1},
                         {"roc_auc", of.auc},
                         {"roc_auc_interval", of.auc_interval},
                         {"average_precision", of.average_precision}});
  }
  Json matrix;
  if (!micro_f1 && classes.size() <= kLargestConfusionMatrix) {
    matrix = std::vector(classes.size(), std::vector<int64_t>(classes.size()));
    for (const auto& [cell, images] : confusion) matrix[cell.first][cell.second] = images;
  }
  Json json;
  for (const auto& [name, value] : summary()) json[name] = value;
  json.update({{"count", count},
               {"accuracy_interval", interval},
               {"roc_auc_interval", auc_interval},
               {"majority_share", majority_share},
               {"classes", names},
               {"per_class", per_class},
               {"confusion_matrix", matrix}});
  return json;
}

}  // namespace flashcaps::tasks
