// It learns from good images alone, and says how far a new one is from them.
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "base/progress.h"
#include "report/chart.h"
#include "report/pictures.h"
#include "tasks/anomalies/head.h"
#include "tasks/measured.h"
#include "train/fold_fit.h"

namespace flashcaps::tasks {
namespace {

class AnomaliesFit : public train::FoldFit {
 public:
  AnomaliesFit(const train::Plan& plan, const config::Options& options)
      : FoldFit(plan, options), head_(dynamic_cast<const AnomaliesHead&>(*plan.classifier.model->head)) {}

  // -> the held-out scores [images,1]
  at::Tensor run() const {
    const at::NoGradGuard no_grad;
    const at::Tensor folds_of_bank = fill_bank();
    const at::Tensor distances = held_out_distances(folds_of_bank);
    head_.usual.value.copy_(distances.mean());
    head_.spread.value.copy_(distances.std().clamp_min(1e-4));
    const at::Tensor scores = head_.routed(distances).cpu();
    const double limit = std::max(1e-4, limit_for(scores.flatten()));
    head_.limit.value.fill_(limit);
    return scores / limit;
  }

 private:
  // With a seeded sample of all the patches. -> each one's fold
  at::Tensor fill_bank() const {
    const int64_t each = plan_.classifier.model->backbone->shape.count() / head_.bank.shape[1];
    const int64_t all = images_.size() * each, size = head_.bank.shape[0];
    const at::Tensor shuffled = at::randperm(all, at::detail::createCPUGenerator(options_.seed), at::kLong);
    const at::Tensor drawn = shuffled.index_select(0, at::arange(size).remainder(all));
    for_each_piece(0, [&](int64_t first, const at::Tensor& features) {
      const at::Tensor own =
          ((drawn >= first * each) & (drawn < (first + features.size(0)) * each)).nonzero().flatten();
      const at::Tensor patches = features.permute({0, 2, 3, 1}).flatten(0, 2);
      head_.bank.value.index_copy_(0, own.to(device_),
                                   patches.index_select(0, (drawn.index_select(0, own) - first * each).to(device_)));
    });
    return folds_.of_images.index_select(0, drawn.floor_divide(each));
  }

  // Of each image, to the patches of the other folds. -> [images,H,W]
  at::Tensor held_out_distances(const at::Tensor& folds_of_bank) const {
    const ImageSize grid = plan_.classifier.model->backbone->shape.size;
    at::Tensor distances = head_.bank.value.new_empty({images_.size(), grid.height, grid.width});
    Progress progress("cross-validating, image", 0, images_.size(), 2);
    for (int64_t fold = 0, done = 0; fold < folds_.count; ++fold) {
      const at::Tensor others =
          head_.bank.value.index_select(0, (folds_of_bank != fold).nonzero().flatten().to(device_));
      for (const at::Tensor& positions : scored_in(fold).split(MeasuredTask::kImagesAtOnce)) {
        const at::Tensor rows = at::tensor(images_.rows).index_select(0, positions);
        if (rows.size(0) == 0) continue;
        const at::Tensor features =
            plan_.kept_features.of(*images_.split, {rows.const_data_ptr<int64_t>(), static_cast<size_t>(rows.size(0))});
        distances.index_copy_(0, positions.to(device_), AnomaliesHead::distances_to(others, features));
        progress.advance(done += rows.size(0));
      }
    }
    return distances;
  }

  // Too few images cannot show their own tail, so the logarithm of a score is then taken to be normal.
  double limit_for(const at::Tensor& scores) const {
    const double limit = conformal_limit(scores, 1 - options_.false_alarms);
    const auto count = static_cast<double>(scores.size(0));
    if ((count + 1) * options_.false_alarms >= 1) return limit;
    warn(fmt::format("{} good images cannot promise false_alarms={}, which takes {:.0f}; the limit is an estimate",
                     count, options_.false_alarms, std::ceil(1 / options_.false_alarms - 1)));
    const auto [spread, mean] = at::std_mean(scores.clamp_min(1e-6).log());
    const auto deviations =
        at::special_ndtri(at::scalar_tensor(1 - options_.false_alarms)).item<double>() * (1 + 3 / count);
    return std::max(limit, (mean + deviations * spread).exp().item<double>());
  }

  const AnomaliesHead& head_;
};

// The chance that a positive is above a negative. Both count them by rising value, [resamplings,values].
at::Tensor area_under_curve(const at::Tensor& positives, const at::Tensor& negatives) {
  return (positives * (negatives.cumsum(1) - negatives / 2)).sum(1) / (positives.sum(1) * negatives.sum(1));
}

// A tally is the score, whether the image is anomalous, and histograms of its map's faulty and sound pixels.
struct Anomalies final : MeasuredTask {
  using MeasuredTask::MeasuredTask;
  static constexpr int64_t kBins = 512;
  static constexpr ImageSize kMaskSize{256, 256};

  int64_t logits_per_image() const override { return 1; }
  void require_learnable(std::span<const int64_t> counts) const override {
    if (counts[0] < 3) throw Error("there are {} good training images, and at least 3 are needed", counts[0]);
  }

  std::unique_ptr<models::Backbone> make_backbone(const BackboneFor& usual,
                                                  const models::DataShape& input) const override {
    return std::make_unique<UnitPatches>(usual(input));
  }
  std::unique_ptr<models::Head> make_head(const models::Blueprint& blueprint) const override {
    return std::make_unique<AnomaliesHead>(blueprint);
  }
  int64_t usual_steps(int64_t /*of_classes*/) const override { return 1; }  // Nothing learns by gradient.
  std::vector<at::Tensor> cross_fit(const train::Plan& plan, const config::Options& options) const override {
    const int64_t epochs = (options.steps.value_or(1) + plan.steps_per_epoch() - 1) / plan.steps_per_epoch();
    return {static_cast<size_t>(epochs), AnomaliesFit(plan, options).run()};
  }
  at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& /*targets*/,
                           double /*smoothing*/) const override {
    return logits.mean();
  }

  std::vector<std::pair<std::string, at::Tensor>> outputs(const Readings& batch) const override {
    const at::Tensor score = batch.logits.squeeze(1);
    return {{"anomaly_score", score}, {"anomalous", score.gt(1)}, {"maps", batch.maps.clamp(0, 1)}};
  }
  Prediction answer(const Readings& tiles, const ImageSize& /*size*/, int64_t /*tile*/) const override {
    return {.anomaly_score = tiles.logits.item<float>()};
  }
  std::vector<std::string> map_names() const override { return {"anomalous"}; }

  at::Tensor tally(const Readings& image, const data::Targets& targets, const data::Sample& sample) const override {
    at::Tensor counted = at::zeros({2 + 2 * kBins}, at::kDouble);
    counted[0] = image.logits[0];
    counted[1] = sample.label;
    const data::Mask& mask = targets.masks[sample.list];
    if (sample.label == 1 && mask.empty()) return counted;
    const at::Tensor map =
        at::upsample_bilinear2d(image.maps.unsqueeze(0), {kMaskSize.height, kMaskSize.width}, false).flatten();
    const at::Tensor bins = ((2 * map / (1 + 2 * map.abs()) + 1) * (kBins / 2)).to(at::kLong).clamp(0, kBins - 1);
    const at::Tensor is_sound =
        mask.empty() ? at::ones_like(bins) : (mask.pixels(kMaskSize).flatten() == 0).to(at::kLong);
    counted.slice(0, 2).copy_(at::bincount(bins + kBins * is_sound, {}, 2 * kBins));
    return counted;
  }
  std::vector<Estimates> estimate(const at::Tensor& tallies, const at::Tensor& counts) const override {
    const at::Tensor faulty = tallies.select(1, 1), good = 1 - faulty,
                     alarms = (tallies.select(1, 0) > 1).to(at::kDouble);
    const auto [distinct, ranks] = at::_unique(tallies.select(1, 0), true, true);
    const auto by_score = [&, &distinct = distinct, &ranks = ranks](const at::Tensor& members) {
      return counts.new_zeros({counts.size(0), distinct.size(0)}).index_add_(1, ranks, counts * members);
    };
    const auto alarms_among = [&](const char* name, const at::Tensor& members) {
      return Estimates{name, "", counts.mv(alarms * members) / counts.mv(members), members.sum().item<double>()};
    };
    const at::Tensor pixels = counts.mm(tallies.slice(1, 2));
    return {{"roc_auc", "", area_under_curve(by_score(faulty), by_score(good))},
            {"pixel_auc", "", area_under_curve(pixels.slice(1, 0, kBins), pixels.slice(1, kBins))},
            alarms_among("false_alarms", good),
            alarms_among("detected", faulty)};
  }

  at::Tensor badness(const at::Tensor& tallies) const override { return tallies.select(1, 0); }
  std::array<const char*, 3> gallery_texts() const override {
    return {"Lowest scores", "Highest scores",
            "The map runs from dark blue, for a usual place, to yellow, and is red at the limit. Any third picture is "
            "the true fault."};
  }
  std::vector<at::Tensor> pictures(const at::Tensor& pixels, const Readings& image, const data::Targets& targets,
                                   const data::Sample& sample) const override {
    std::vector<at::Tensor> drawn = MeasuredTask::pictures(pixels, image, targets, sample);
    const data::Mask& mask = targets.masks[sample.list];
    if (!mask.empty()) drawn.push_back(report::overlaid(pixels, mask.pixels(kMaskSize).to(at::kFloat)));
    return drawn;
  }
  void add_charts(Json& charts, const at::Tensor& tallies) const override {
    std::vector<report::Line> lines;
    for (int64_t label = 0; label < 2; ++label) {
      const at::Tensor scores = tallies.select(1, 0).masked_select(tallies.select(1, 1) == label);
      report::Line& line = lines.emplace_back(classes[label]);
      for (int step = 0; step <= 100 && scores.numel() > 0; ++step) {
        line.x.push_back(step * std::max(1.2, tallies.select(1, 0).max().item<double>()) / 100);
        line.y.push_back((scores > line.x.back()).mean(at::kDouble).item<double>());
      }
    }
    report::add_chart(charts, "Images above a score", lines,
                      {.x = "anomaly score; the limit is 1", .y_in_percent = true});
  }
};

}  // namespace

const TaskKind& anomalies_task() {
  using enum config::Key;
  static const TaskKind kind{
      .name = "anomalies",
      .suits = [](const data::Dataset& dataset) { return dataset.task_name() == "anomalies"; },
      .make = construct<Anomalies>,
      .score_kind = "anomaly_score",
      .defaults = {{cross_fit, true}, {augment, "none"}, {views, nullptr}, {resize, "stretch"}, {batch_size, 8}},
      .is_measured = true,
      .input_size = [](const data::Dataset& /*any*/) { return std::optional(ImageSize{308, 308}); },
      .learns_from = [](const data::Sample& sample) { return sample.label == 0; }};
  return kind;
}

}  // namespace flashcaps::tasks
