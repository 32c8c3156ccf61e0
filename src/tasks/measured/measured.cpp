#include "tasks/measured.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "base/errors.h"
#include "report/pictures.h"
#include "tasks/intervals.h"

namespace flashcaps::tasks {

namespace {

std::string figure_text(double value) {
  return fmt::format(fmt::runtime(std::abs(value) < 1000 ? std::abs(value) < 10 ? "{:.3f}" : "{:.1f}" : "{:.0f}"),
                     value);
}

}  // namespace

std::string Figures::Figure::title() const {
  static const std::map<std::string, std::string> titles{{"r2", "R²"},
                                                         {"iou", "IoU"},
                                                         {"mean_iou", "mean IoU"},
                                                         {"dice", "Dice"},
                                                         {"mean_dice", "mean Dice"},
                                                         {"roc_auc", "ROC AUC"},
                                                         {"pixel_auc", "pixel AUC"}};
  std::string words = name;
  std::ranges::replace(words, '_', ' ');
  return titles.contains(name) ? titles.at(name) : words;
}

std::string Figures::Figure::value_text() const { return value ? figure_text(*value) : "-"; }

std::string Figures::Figure::interval_text() const {
  return interval ? fmt::format("{} to {}", figure_text((*interval)[0]), figure_text((*interval)[1])) : "";
}

std::optional<double> Figures::named(const std::string& name) const {
  const auto found =
      std::ranges::find_if(all, [&](const Figure& figure) { return figure.name == name && figure.of.empty(); });
  return found == all.end() ? std::nullopt : found->value;
}

void to_json(Json& json, const Figures& figures) {
  json = {{"task", figures.task}, {"count", figures.count}};
  Json rows = Json::array();
  for (const auto& [name, of, value, interval] : figures.all) {
    if (!of.empty() && (rows.empty() || rows.back()["output"] != of)) rows.push_back({{"output", of}});
    (of.empty() ? json : rows.back()).update({{name, value}, {name + "_interval", interval}});
  }
  json["per_output"] = rows;
}

Figures MeasuredTask::figures(const at::Tensor& tallies, std::span<const uint64_t> units,
                              double variance_factor) const {
  const int64_t resamplings = std::clamp<int64_t>(20'000'000 / tallies.size(0), 100, 1000);
  std::map<uint64_t, int64_t> numbers;
  std::vector<int64_t> unit_of_image(units.size());
  std::ranges::transform(units, unit_of_image.begin(),
                         [&](uint64_t unit) { return numbers.emplace(unit, numbers.size()).first->second; });
  const int64_t unit_count = std::ssize(numbers);
  const at::Tensor drawn =
      at::randint(unit_count, {resamplings, unit_count}, at::detail::createCPUGenerator(0), at::kLong);
  const at::Tensor counts =
      at::zeros({resamplings, unit_count}, at::kDouble).scatter_add_(1, drawn, at::ones(drawn.sizes(), at::kDouble));
  counts[0].fill_(1);

  Figures found{kind.name, tallies.size(0)};
  for (const auto& [name, of, values, trials] : estimate(tallies, counts.index_select(1, at::tensor(unit_of_image)))) {
    Figures::Figure& figure = found.all.emplace_back(name, of);
    const auto value = values[0].item<double>();
    if (!std::isfinite(value)) continue;
    figure.value = value;
    if (unit_count < 2) continue;
    const at::Tensor defined = values.masked_select(values.isfinite());
    const auto end = [&](double share) {
      return value + std::sqrt(variance_factor) * (defined.quantile(share).item<double>() - value);
    };
    Interval interval{std::min(value, end(0.025)), std::max(value, end(0.975))};
    // A resampling of images that are all right is all right too, which Wilson's interval knows better.
    if (trials > 0) {
      const Interval wilsons = wilson_interval(value, trials / variance_factor);
      interval = {std::min(interval[0], wilsons[0]), std::max(interval[1], wilsons[1])};
    }
    if (interval[0] == interval[1]) continue;  // As for a class that only one image has, whose spread is unknown.
    figure.interval = {name == "r2" ? interval[0] : std::max(interval[0], 0.0),
                       name == "mean_error" ? interval[1] : std::min(interval[1], 1.0)};
  }
  return found;
}

std::vector<at::Tensor> MeasuredTask::pictures(const at::Tensor& pixels, const Readings& image,
                                               const data::Targets& /*targets*/, const data::Sample& /*sample*/) const {
  return {report::overlaid(pixels, image.maps[0].clamp(0, 1))};
}

void MeasuredTask::require(Need need, std::string_view purpose) const {
  if (need != Need::kAnswers) refuse(purpose);
}

void MeasuredTask::refuse(std::string_view purpose) const {
  throw UsageError("{} is for a model of classes, and this one has learnt {}", purpose, kind.name);
}

double conformal_limit(const at::Tensor& values, double chance) {
  const auto rank = static_cast<int64_t>(std::ceil(static_cast<double>(values.size(0) + 1) * chance - 1e-9));
  return std::get<0>(values.kthvalue(std::min(rank, values.size(0)))).item<double>();
}

}  // namespace flashcaps::tasks
