#include "tasks/metrics.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/random.h"

namespace flashcaps::tasks {
namespace {

constexpr size_t kLargestConfusionMatrix = 1000;

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

std::array<double, 2> wilson_interval(double share, double count) {
  constexpr double kZ = 1.959963984540054;
  const double centre = share + kZ * kZ / (2 * count);
  const double reach = kZ * std::sqrt((share * (1 - share) + kZ * kZ / (4 * count)) / count);
  const double scale = 1 + kZ * kZ / count;
  return {std::clamp((centre - reach) / scale, 0.0, share), std::clamp((centre + reach) / scale, share, 1.0)};
}

struct GroupScore {
  double right = 0;
  double images = 0;
};

// The percentile bootstrap, over whole groups.
std::array<double, 2> resampled_interval(const std::vector<GroupScore>& groups) {
  constexpr int64_t kResamples = 2000;
  std::vector<double> accuracies;
  for (int64_t resample = 0; resample < kResamples; ++resample) {
    const Random draws = Random(0)["groups"][resample];
    GroupScore total;
    for (int64_t draw = 0; draw < std::ssize(groups); ++draw) {
      const GroupScore& group = groups[draws[draw].below(std::ssize(groups))];
      total = {total.right + group.right, total.images + group.images};
    }
    accuracies.push_back(total.right / total.images);
  }
  std::ranges::sort(accuracies);
  // Groups that all score the same show no spread, however few they are.
  if (accuracies.front() == accuracies.back())
    return wilson_interval(accuracies.front(), static_cast<double>(groups.size()));
  return {accuracies[kResamples / 40], accuracies[kResamples - 1 - kResamples / 40]};
}

// For each class, the pairs of an image of it and one of another class that its score ranks rightly. A tie is half.
std::vector<double> ranked_pairs(std::span<const float> scores, std::span<const int64_t> labels, size_t classes) {
  std::vector<std::vector<float>> own_scores(classes);
  for (size_t row = 0; row < labels.size(); ++row)
    own_scores[labels[row]].push_back(scores[row * classes + labels[row]]);
  for (std::vector<float>& own : own_scores) std::ranges::sort(own);
  std::vector<double> pairs(classes);
  for (size_t row = 0; row < labels.size(); ++row) {
    for (size_t label = 0; label < classes; ++label) {
      if (std::cmp_equal(label, labels[row])) continue;
      const auto ties = std::ranges::equal_range(own_scores[label], scores[row * classes + label]);
      pairs[label] += static_cast<double>(own_scores[label].end() - ties.end()) + static_cast<double>(ties.size()) / 2;
    }
  }
  return pairs;
}

// Of the classes for which `value` gives one.
template <class Value>
std::optional<double> mean_of(const std::vector<ClassMetrics>& classes, const Value& value) {
  double sum = 0;
  double count = 0;
  for (const ClassMetrics& of_class : classes) {
    const std::optional<double> term = value(of_class);
    sum += term.value_or(0);
    count += term ? 1 : 0;
  }
  return count > 0 ? std::optional(sum / count) : std::nullopt;
}

}  // namespace

Metrics measure(std::span<const float> scores, std::span<const int64_t> labels, std::span<const int32_t> groups) {
  const size_t classes = scores.size() / labels.size();
  Metrics metrics{.count = std::ssize(labels), .classes = std::vector<ClassMetrics>(classes)};
  std::vector<double> hits(classes);
  const bool grouped = std::ranges::any_of(groups, [](int32_t group) { return group >= 0; });
  std::map<int64_t, GroupScore> by_group;
  for (size_t row = 0; row < labels.size(); ++row) {
    const auto of_image = scores.subspan(row * classes, classes);
    const int64_t prediction = std::ranges::max_element(of_image) - of_image.begin();
    ++metrics.confusion[{labels[row], prediction}];
    ++metrics.classes[labels[row]].count;
    ++metrics.classes[prediction].predicted;
    hits[prediction] += prediction == labels[row] ? 1 : 0;
    if (!grouped) continue;
    GroupScore& group = by_group[groups[row] >= 0 ? groups[row] : -1 - static_cast<int64_t>(row)];
    group = {group.right + (prediction == labels[row] ? 1 : 0), group.images + 1};
  }
  const auto images = static_cast<double>(metrics.count);
  const std::vector<double> pairs = ranked_pairs(scores, labels, classes);
  double right = 0;
  for (size_t label = 0; label < classes; ++label) {
    ClassMetrics& of_class = metrics.classes[label];
    const auto own = static_cast<double>(of_class.count);
    const auto predicted = static_cast<double>(of_class.predicted);
    const double others = images - own;
    of_class.precision = ratio(hits[label], predicted);
    of_class.recall = ratio(hits[label], own);
    of_class.specificity = ratio(others - (predicted - hits[label]), others);
    of_class.f1 = ratio(2 * hits[label], own + predicted);
    if (own > 0 && others > 0) of_class.auc = pairs[label] / (own * others);
    right += hits[label];
    metrics.majority_share = std::max(metrics.majority_share, own / images);
  }
  metrics.accuracy = right / images;
  metrics.interval = wilson_interval(metrics.accuracy, images);
  if (grouped) {
    const auto of_groups = std::views::values(by_group);
    const auto [low, high] = resampled_interval({of_groups.begin(), of_groups.end()});
    metrics.interval = {std::min(low, metrics.interval[0]), std::max(high, metrics.interval[1])};
  }
  metrics.balanced_accuracy = mean_of(metrics.classes, [](const ClassMetrics& of) {
                                return of.count > 0 ? std::optional(of.recall) : std::nullopt;
                              }).value_or(0);
  metrics.f1 = mean_of(metrics.classes, [](const ClassMetrics& of) {
                 return of.count + of.predicted > 0 ? std::optional(of.f1) : std::nullopt;
               }).value_or(0);
  metrics.auc = mean_of(metrics.classes, [](const ClassMetrics& of) { return of.auc; });
  return metrics;
}

double calibration_error(std::span<const float> log_probabilities, std::span<const int64_t> labels) {
  constexpr size_t kBins = 15;
  const size_t classes = log_probabilities.size() / labels.size();
  std::array<double, kBins> gaps{};
  for (size_t row = 0; row < labels.size(); ++row) {
    const auto of_image = log_probabilities.subspan(row * classes, classes);
    const auto best = std::ranges::max_element(of_image);
    const double probability = std::exp(*best);
    gaps.at(std::min(kBins - 1, static_cast<size_t>(probability * kBins))) +=
        probability - (best - of_image.begin() == labels[row] ? 1 : 0);
  }
  double total = 0;
  for (const double gap : gaps) total += std::abs(gap);
  return total / static_cast<double>(labels.size());
}

std::optional<size_t> Metrics::only_prediction() const {
  const auto found = std::ranges::find(classes, count, &ClassMetrics::predicted);
  return found == classes.end() || majority_share == 1 ? std::nullopt : std::optional<size_t>(found - classes.begin());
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
                         {"roc_auc", of.auc}});
  }
  Json matrix;
  if (classes.size() <= kLargestConfusionMatrix) {
    matrix = std::vector(classes.size(), std::vector<int64_t>(classes.size()));
    for (const auto& [cell, images] : confusion) matrix[cell.first][cell.second] = images;
  }
  return {{"accuracy", accuracy},
          {"count", count},
          {"accuracy_interval", interval},
          {"majority_share", majority_share},
          {"balanced_accuracy", balanced_accuracy},
          {"macro_f1", f1},
          {"roc_auc", auc},
          {"calibration_error", calibration_error},
          {"classes", names},
          {"per_class", per_class},
          {"confusion_matrix", matrix}};
}

}  // namespace flashcaps::tasks
