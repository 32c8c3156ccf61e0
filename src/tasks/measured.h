#pragma once

#include <ATen/core/grad_mode.h>

#include "config/options.h"
#include "ops/support.h"
#include "tasks/figures.h"
#include "tasks/task.h"

namespace flashcaps::models {
class Backbone;
class Head;
struct Blueprint;
struct DataShape;
}  // namespace flashcaps::models
namespace flashcaps::train {
struct Plan;
}

namespace flashcaps::tasks {

// What such a model makes of a batch, or of one image.
struct Readings {
  at::Tensor logits;  // [B,logits_per_image()], or for masks [B,classes,height,width]
  at::Tensor maps;    // [B,maps,H,W], on one scale for all images; undefined for masks

  Readings operator[](int64_t image) const { return {logits[image], maps.defined() ? maps[image] : maps}; }
  Readings rows(int64_t first, int64_t count) const {
    return {logits.narrow(0, first, count), maps.defined() ? maps.narrow(0, first, count) : maps};
  }
  Readings cpu() const { return {logits.cpu(), maps.defined() ? maps.cpu() : maps}; }
};

// A figure, for each of several resamplings of the images. The first is the images as they are.
struct Estimates {
  std::string name;
  std::string of;
  at::Tensor values;  // [resamplings]; NaN where it is not defined
  double trials = 0;  // If it is a share: of how many images.
};

// A task whose answers are measured, and not chosen among classes: numbers, masks or anomalies. Each has a folder, and
// also owns its network, on a frozen backbone, its fit, its scores and its pictures. `classes` name its outputs.
class MeasuredTask : public Task {
 public:
  using Task::Task;
  using BackboneFor = std::function<std::unique_ptr<models::Backbone>(const models::DataShape&)>;
  // Their maps and masks are large.
  static constexpr int64_t kImagesAtOnce = 8;

  virtual std::unique_ptr<models::Backbone> make_backbone(const BackboneFor& usual,
                                                          const models::DataShape& input) const = 0;
  virtual std::unique_ptr<models::Head> make_head(const models::Blueprint& blueprint) const = 0;
  virtual int64_t usual_steps(int64_t of_classes) const = 0;
  // As train::cross_fit(), for a task whose defaults ask for that. Returns the held-out logits after each epoch.
  virtual std::vector<at::Tensor> cross_fit(const train::Plan& /*plan*/, const config::Options& /*options*/) const {
    return {};
  }
  // Whether cross_entropy() of those logits can choose between models.
  virtual bool has_held_out_loss() const { return false; }

  // What an exported model gives, under these names. It can be traced.
  virtual std::vector<std::pair<std::string, at::Tensor>> outputs(const Readings& batch) const = 0;
  // For an image of this size, from the readings of its tiles, which are one unless `tile` is above zero. On the CPU.
  virtual Prediction answer(const Readings& tiles, const ImageSize& size, int64_t tile) const = 0;
  // What each of its maps is of.
  virtual std::vector<std::string> map_names() const = 0;

  // All that the figures need of one image. -> double [values]
  virtual at::Tensor tally(const Readings& image, const data::Targets& targets, const data::Sample& sample) const = 0;
  // tallies [images,values]; counts [resamplings,images], how often each is drawn
  virtual std::vector<Estimates> estimate(const at::Tensor& tallies, const at::Tensor& counts) const = 0;
  // With intervals by the bootstrap, which draws the images of a unit together.
  Figures figures(const at::Tensor& tallies, std::span<const uint64_t> units, double variance_factor) const;

  // For the report. Its galleries are of the images with the least and the greatest of these. -> [images]
  virtual at::Tensor badness(const at::Tensor& tallies) const = 0;
  virtual std::array<const char*, 3> gallery_texts() const = 0;  // Their two titles, and what the pictures show.
  // Beside `pixels` [channels,height,width]. Each is [3,height,width] in 0..1.
  virtual std::vector<at::Tensor> pictures(const at::Tensor& pixels, const Readings& image,
                                           const data::Targets& targets, const data::Sample& sample) const;
  virtual void add_charts(Json& /*charts*/, const at::Tensor& /*tallies*/) const {}

  const MeasuredTask* measured() const final { return this; }
  void require(Need need, std::string_view purpose) const final;
  at::Tensor targets(const at::Tensor& labels, const at::Tensor& /*class_map*/) const final { return labels; }
  at::Tensor scores_of(const at::Tensor& logits) const override { return logits; }

  // Only classes have these.
  at::Tensor logits_of_lengths(const at::Tensor& /*lengths*/, double /*smoothing*/) const final { refuse(); }
  at::Tensor decide(const at::Tensor& /*scores*/) const final { refuse(); }
  at::Tensor decide_by_thresholds(const at::Tensor& /*passes*/, const Calibration& /*calibration*/) const final {
    refuse();
  }
  at::Tensor leading(const at::Tensor& /*scores*/, const at::Tensor& /*predicted*/) const final { refuse(); }
  std::pair<int64_t, int64_t> images_to_calibrate(bool /*has_logits*/) const final { refuse(); }
  void calibrate(Calibration& /*calibration*/, const Examples& /*learnt*/, const Examples& /*held_out*/,
                 bool /*has_logits*/, double /*selection_bias*/) const final {
    refuse();
  }
  Answers calibrated(const Calibration& /*calibration*/, const Examples& /*examples*/) const final { refuse(); }
  std::vector<int64_t> start_thresholds(Calibration& /*calibration*/,
                                        const std::optional<std::string>& /*asked*/) const final {
    refuse();
  }
  Prediction predict(std::span<const float> /*scores*/, std::span<const float> /*probabilities*/,
                     const at::Tensor& /*decided*/, int64_t /*topk*/) const final {
    refuse();
  }

 private:
  [[noreturn]] void refuse(std::string_view purpose = "this") const;
};

// The least value that a new one stays under with this chance, if it is like these [N]; and the greatest if they are
// too few to tell.
double conformal_limit(const at::Tensor& values, double chance);

}  // namespace flashcaps::tasks
