// Each image has one or several numbers, of which some may be missing.
#include <ATen/ATen.h>

#include "report/chart.h"
#include "tasks/measured.h"
#include "tasks/numbers/fit.h"
#include "tasks/numbers/head.h"

namespace flashcaps::tasks {
namespace {

// A tally is the values, their lower ends, their upper ends and the truth.
struct Numbers final : MeasuredTask {
  using MeasuredTask::MeasuredTask;

  int64_t columns() const { return std::ssize(classes); }
  int64_t logits_per_image() const override { return 3 * columns(); }
  at::Tensor scores_of(const at::Tensor& logits) const override { return logits.narrow(1, 0, columns()); }
  void require_learnable(std::span<const int64_t> counts) const override {
    // With fewer, not even the greatest held-out error gives the intervals' coverage.
    constexpr int64_t kLeastImages = 9;
    const auto fewest = std::ranges::min_element(counts);
    if (*fewest >= kLeastImages) return;
    throw Error("{} training images have a number for {}, and at least {} must", *fewest,
                classes[fewest - counts.begin()], kLeastImages);
  }

  std::unique_ptr<models::Backbone> make_backbone(const BackboneFor& usual,
                                                  const models::DataShape& input) const override {
    return usual(input);
  }
  std::unique_ptr<models::Head> make_head(const models::Blueprint& blueprint) const override {
    return std::make_unique<NumbersHead>(blueprint);
  }
  int64_t usual_steps(int64_t of_classes) const override { return of_classes * 3 / 2; }
  std::vector<at::Tensor> cross_fit(const train::Plan& plan, const config::Options& options) const override {
    return fit_numbers(plan, options);
  }
  bool has_held_out_loss() const override { return true; }
  // The mean error, over that of always answering the mean.
  at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double /*smoothing*/) const override {
    return ((scores_of(logits) - targets).abs().nanmean(0) / (targets - targets.nanmean(0)).abs().nanmean(0)).mean();
  }

  std::vector<std::pair<std::string, at::Tensor>> outputs(const Readings& batch) const override {
    return {{"values", scores_of(batch.logits)},
            {"intervals", batch.logits.slice(1, columns()).unflatten(1, {2, columns()}).transpose(1, 2)},
            {"maps", batch.maps.clamp(0, 1)}};
  }
  Prediction answer(const Readings& tiles, const ImageSize& /*size*/, int64_t /*tile*/) const override {
    const at::Tensor logits = tiles.logits.contiguous();
    const float* value = logits.const_data_ptr<float>();
    Prediction prediction;
    for (int64_t column = 0; column < columns(); ++column)
      prediction.numbers.push_back(
          {classes[column], value[column], value[columns() + column], value[2 * columns() + column]});
    return prediction;
  }
  std::vector<std::string> map_names() const override { return classes; }

  at::Tensor tally(const Readings& image, const data::Targets& targets, const data::Sample& sample) const override {
    return at::cat({image.logits, at::tensor(targets.numbers[sample.list])}).to(at::kDouble);
  }
  std::vector<Estimates> estimate(const at::Tensor& tallies, const at::Tensor& counts) const override {
    const std::vector<at::Tensor> parts = tallies.split(columns(), 1);
    const at::Tensor &values = parts[0], &truth = parts[3];
    const at::Tensor is_known = ~truth.isnan();
    const auto mean = [&](const at::Tensor& of) {
      return counts.mm(of.to(at::kDouble).where(is_known, 0)) / counts.mm(is_known.to(at::kDouble));
    };
    const at::Tensor centred = truth - truth.nanmean(0);
    const at::Tensor error = mean((values - truth).abs());
    const at::Tensor r2 = 1 - mean((values - truth).square()) / (mean(centred.square()) - mean(centred).square());
    const at::Tensor coverage = mean((parts[1] <= truth) & (truth <= parts[2]));
    const auto trials = [&](int64_t column) { return is_known.select(1, column).sum().item<double>(); };

    // Errors in different units have no mean.
    std::vector<Estimates> all;
    if (columns() == 1) all.push_back({"mean_error", "", error.select(1, 0)});
    all.push_back({"r2", "", r2.mean(1)});
    all.push_back({"coverage", "", coverage.mean(1), columns() == 1 ? trials(0) : 0});
    for (int64_t column = 0; column < columns(); ++column) {
      all.push_back({"mean_error", classes[column], error.select(1, column)});
      all.push_back({"r2", classes[column], r2.select(1, column)});
      all.push_back({"coverage", classes[column], coverage.select(1, column), trials(column)});
    }
    return all;
  }

  at::Tensor badness(const at::Tensor& tallies) const override {
    const std::vector<at::Tensor> parts = tallies.split(columns(), 1);
    const at::Tensor errors = (parts[0] - parts[3]).abs();
    return (errors / errors.nanmean(0).clamp_min(1e-30)).nanmean(1);
  }
  std::array<const char*, 3> gallery_texts() const override {
    return {"Smallest errors", "Largest errors",
            "The map shows what each place adds to the first number, from dark blue to yellow."};
  }
  void add_charts(Json& charts, const at::Tensor& tallies) const override {
    constexpr int64_t kMostPoints = 1000, kMostCharts = 24;
    const at::Tensor shown = tallies.slice(0, 0, {}, 1 + tallies.size(0) / kMostPoints);
    for (int64_t column = 0; column < std::min(columns(), kMostCharts); ++column) {
      report::Line points{classes[column]};
      for (const at::Tensor& image : shown.unbind()) {
        if (image[3 * columns() + column].isnan().item<bool>()) continue;
        points.x.push_back(image[3 * columns() + column].item<double>());
        points.y.push_back(image[column].item<double>());
      }
      report::add_chart(
          charts, columns() == 1 ? "Predicted against true" : fmt::format("Predicted against true, {}", column + 1),
          {points}, {.x = "true", .y = "predicted", .has_diagonal = true, .is_scatter = true});
    }
  }
};

}  // namespace

const TaskKind& numbers_task() {
  static const TaskKind kind{.name = "numbers",
                             .suits = [](const data::Dataset& dataset) { return dataset.task_name() == "numbers"; },
                             .make = construct<Numbers>,
                             .score_kind = "value",
                             .defaults = {{config::Key::cross_fit, true}},
                             .is_measured = true};
  return kind;
}

}  // namespace flashcaps::tasks
