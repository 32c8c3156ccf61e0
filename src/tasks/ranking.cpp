#include "tasks/ranking.h"

#include "tasks/curves.h"

namespace flashcaps::tasks {
namespace {

// Of two classes, one's lead over the other ranks the images for both, so that they have one AUC.
double value_of(const Outcomes& outcomes, int64_t image, int64_t label) {
  const float* values = &outcomes.ranking[image * outcomes.classes];
  return outcomes.is_binary() ? double{values[label]} - values[1 - label] : values[label];
}

void add_point(Curve& curve, double x, double y, std::optional<double> threshold = {}) {
  curve.x.push_back(x);
  curve.y.push_back(y);
  curve.threshold.push_back(threshold);
}

Curve reliability_of(const Outcomes& outcomes, int64_t label) {
  constexpr size_t kBins = 10;
  std::array<std::array<double, 3>, kBins> bins{};  // Images, and their sums of probability and of truth.
  for (int64_t image = 0; outcomes.is_calibrated && image < outcomes.size(); ++image) {
    const double probability = outcomes.probability(image, label);
    auto& bin = bins.at(std::min(kBins - 1, static_cast<size_t>(probability * kBins)));
    bin = {bin[0] + 1, bin[1] + probability, bin[2] + (outcomes.has(image, label) ? 1 : 0)};
  }
  Curve curve;
  for (const auto& [images, probability, truth] : bins) {
    if (images > 0) add_point(curve, probability / images, truth / images);
  }
  return curve;
}

}  // namespace

ClassRanking::ClassRanking(const Outcomes& outcomes, int64_t label, std::span<const int64_t> own_images)
    : own_images_(own_images), placements_(outcomes.size()) {
  std::vector<double> own;
  for (const int64_t image : own_images) own.push_back(value_of(outcomes, image, label));
  if (own.empty()) return;
  std::ranges::sort(own, std::greater());
  for (size_t at = 0; at < own.size(); ++at) {
    if (at + 1 == own.size() || own[at + 1] != own[at]) cuts_.push_back({own[at], static_cast<int64_t>(at) + 1, 0, 0});
  }
  const auto first_at_or_below = [&](double value) {
    return std::ranges::lower_bound(cuts_, value, std::greater(), &Cut::value);
  };
  auto next_own = own_images.begin();
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    if (next_own != own_images.end() && *next_own == image) {
      ++next_own;
      continue;
    }
    const double value = value_of(outcomes, image, label);
    const auto cut = first_at_or_below(value);
    const int64_t above = cut == cuts_.begin() ? 0 : std::prev(cut)->positives;
    const bool is_tied = cut != cuts_.end() && cut->value == value;
    placements_[image] =
        static_cast<double>(above + (is_tied ? cut->positives : above)) / static_cast<double>(2 * own.size());
    if (cut == cuts_.end()) continue;
    ++cut->negatives;
    cut->tied_negatives += is_tied ? 1 : 0;
  }
  for (size_t at = 1; at < cuts_.size(); ++at) cuts_[at].negatives += cuts_[at - 1].negatives;
  if (negatives() == 0) return;
  double total = 0;
  for (const int64_t image : own_images) {
    const Cut& cut = *first_at_or_below(value_of(outcomes, image, label));
    total += placements_[image] =
        1 - static_cast<double>(2 * cut.negatives - cut.tied_negatives) / static_cast<double>(2 * negatives());
  }
  auc_ = total / static_cast<double>(own.size());
}

double ClassRanking::average_precision() const {
  double total = 0;
  for (int64_t before = 0; const Cut& cut : cuts_) {
    total += static_cast<double>((cut.positives - before) * cut.positives) /
             static_cast<double>(cut.positives + cut.negatives);
    before = cut.positives;
  }
  return total / static_cast<double>(std::max<int64_t>(1, positives()));
}

std::vector<double> ClassRanking::influences() const {
  const double area = auc_.value_or(0);
  std::vector<double> all = placements_;
  for (double& influence : all) influence = (influence - area) / static_cast<double>(negatives());
  for (const int64_t image : own_images_) all[image] = (placements_[image] - area) / static_cast<double>(positives());
  return all;
}

std::vector<std::vector<int64_t>> images_by_class(const Outcomes& outcomes) {
  std::vector<std::vector<int64_t>> images(outcomes.classes);
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    for (const int32_t label : outcomes.truth[image]) images[label].push_back(image);
  }
  return images;
}

std::vector<Curves> curves_of(const Outcomes& outcomes, const std::vector<std::string>& names, int64_t most_cuts) {
  const auto own_images = images_by_class(outcomes);
  std::vector<Curves> all;
  for (int64_t label = 0; label < outcomes.classes; ++label) {
    const ClassRanking ranking(outcomes, label, own_images[label]);
    if (!ranking.auc()) continue;
    Curves& curves = all.emplace_back(Curves{.label = names[label], .reliability = reliability_of(outcomes, label)});
    const auto share = [](int64_t part, int64_t whole) {
      return static_cast<double>(part) / static_cast<double>(whole);
    };
    const int64_t count = std::ssize(ranking.cuts());
    const int64_t kept = std::min(count, most_cuts);
    add_point(curves.roc, 0, 0);
    for (int64_t point = 1; point <= kept; ++point) {
      const Cut& cut = ranking.cuts()[point * count / kept - 1];
      // The lead of one of two calibrated classes is its logit.
      const double threshold = outcomes.is_binary() && outcomes.is_calibrated ? 1 / (1 + std::exp(-cut.value))
                               : outcomes.is_binary()                         ? cut.value
                                                                              : outcomes.probability_of(cut.value);
      const double recall = share(cut.positives, ranking.positives());
      if (kept == count)
        add_point(curves.roc, share(cut.negatives - cut.tied_negatives, ranking.negatives()), curves.roc.y.back());
      add_point(curves.roc, share(cut.negatives, ranking.negatives()), recall, threshold);
      add_point(curves.precision_recall, recall, share(cut.positives, cut.positives + cut.negatives), threshold);
    }
    add_point(curves.roc, 1, 1);
  }
  return all;
}

}  // namespace flashcaps::tasks
