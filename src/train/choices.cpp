#include "train/choices.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "base/host.h"
#include "base/progress.h"
#include "tasks/measured.h"
#include "train/budget.h"

namespace flashcaps::train {
namespace {

using config::Key;

constexpr const char* kLargerBackbone = "hf-hub:facebook/dinov2-base";
constexpr double kCostOfLargerBackbone = 3.8;
constexpr const char* kSmallBackbone = "hf-hub:timm/mobilenetv3_large_100.ra_in1k";
constexpr std::array<int64_t, 9> kSides{448, 336, 224, 196, 168, 140, 112, 84, 56};

const char* key_of(Key key) { return config::option(key).key; }

// Of a frozen DINOv2, whose attention grows faster than its area.
double cost_of_side(int64_t side, int64_t usual_side) {
  return std::pow(static_cast<double>(side) / static_cast<double>(usual_side), 2.4);
}

// A model of a choice, with its first weights.
class Trial {
 public:
  Trial(const Choice& choice, const Chooser& chooser)
      : chooser_(chooser), options_(choice.options), plan_([&] {
          const Silence the_runs_own_plan_warns(true);
          return make_plan(choice.start, choice.options, chooser.ranks);
        }()) {
    require_memory(plan_, chooser.device);
    initialise(plan_, options_.seed, chooser.device);
  }

  const data::Preprocessing& input() const { return plan_.classifier.preprocessing; }
  int64_t images() const { return plan_.partition.train.size() + plan_.partition.val.size(); }
  bool can_be_scored() const {
    const tasks::MeasuredTask* task = plan_.classifier.task->measured();
    return plan_.cross_folds && plan_.cross_folds->count > 0 && (task == nullptr || task->has_held_out_loss());
  }

  // To predict one, in batches and without decoding it. It gives up early on a model that is far over `enough`.
  double image_seconds(double enough) const {
    const at::NoGradGuard no_grad;
    const auto time = [&](int64_t batch, int repeats) {
      const at::Tensor images = at::full({batch, input().channels, input().height, input().width}, 0.5,
                                         at::device(chooser_.device).dtype(at::kFloat));
      const auto predict = [&] {
        check_interrupt();
        plan_.classifier.judge(plan_.classifier.model->features(images, nn::Mode::kPredict)).output.scores.cpu();
      };
      predict();
      return chooser_.ranks.from_leader(median_seconds(predict, repeats, 0) / static_cast<double>(batch)).get<double>();
    };
    const double few = time(chooser_.device.is_cpu() ? 2 : 64, 1);
    return few > 3 * enough ? few : time(chooser_.device.is_cpu() ? 16 : 64, 3);
  }

  // The features stay in the cache, where the run finds them.
  HeldOutScore score() {
    const Quiet of_its_progress(true);
    keep_features(plan_, options_, chooser_.device);
    const int64_t steps = options_.steps    ? *options_.steps
                          : options_.epochs ? *options_.epochs * plan_.steps_per_epoch()
                                            : usual_steps(plan_, options_);
    const HeldOutScore own =
        score_held_out(plan_, cross_fit(plan_, config::with_steps(options_, steps)).held_out_logits.back());
    return {chooser_.ranks.from_leader(own.loss),
            own.accuracy ? std::optional<double>(chooser_.ranks.from_leader(*own.accuracy)) : std::nullopt};
  }

 private:
  const Chooser& chooser_;
  config::Options options_;
  Plan plan_;
};

// Unless it `reads_again`, its large images are still those that were shrunk for `from`, which is good enough to time
// it. Nothing if its weights cannot be had.
std::optional<Choice> changed(const Choice& from, const Json& changes, bool reads_again, const Chooser& chooser) {
  Choice choice{from.asked.with(changes), from.start};
  try {
    const Silence the_first_reading_has_warned(true);
    if (reads_again && from.start.dataset->has_fitted_images()) {
      choice.start = open_start(choice.asked);
    } else if (changes.contains(key_of(Key::weights))) {
      choice.start.weights = named_weights(choice.asked);
    }
  } catch (const SystemError& error) {
    if (!changes.contains(key_of(Key::weights)) || !chooser.ranks.alone()) throw;
    warn(fmt::format("{} is not tried: {}", changes.at(key_of(Key::weights)).get<std::string>(), error.what()));
    return std::nullopt;
  }
  choice.start.reason = changes.contains(key_of(Key::weights)) ? "" : from.start.reason;
  choice.options = on_this_machine(resolve(choice.asked, choice.start), chooser.device, chooser.ranks);
  return choice;
}

void print_choice(const Choice& choice, const Trial& trial, std::optional<double> image_seconds,
                  std::optional<HeldOutScore> score) {
  const config::Options& options = choice.options;
  note(fmt::format(
      "tried  {}{}, {}x{} pixels{}{}{}", options.weights.value_or(options.model),
      options.backbone == "dinov2" ? fmt::format(", {} blocks", options.blocks) : "", trial.input().height,
      trial.input().width, options.views > 1 ? fmt::format(", {} views", options.views.value_or(1)) : "",
      image_seconds ? fmt::format(": {:.3g} ms an image", 1e3 * *image_seconds) : "",
      score ? fmt::format("{} held-out {}loss {:.4f}", image_seconds ? "," : ":",
                          score->accuracy ? fmt::format("accuracy {:.2f}%, ", 100 * score->accuracy.value_or(0)) : "",
                          score->loss)
            : ""));
}

bool may_change(const Choice& choice, Key key) {
  return key == Key::weights ? !choice.start.reason.empty() : !choice.asked.names(key);
}

// A larger input pays only if most images have that many pixels to give.
bool has_pixels_for(const data::Dataset& dataset, int64_t side) {
  const data::Split& split = *dataset.training_split();
  return 2 * std::ranges::count_if(split.samples,
                                   [&](const data::Sample& sample) {
                                     return 3 * std::max(sample.facts().height, sample.facts().width) >= 2 * side;
                                   }) >
         split.size();
}

class LatencySearch {
 public:
  LatencySearch(const Choice& usual, const Chooser& chooser)
      : usual_(usual), chooser_(chooser), latency_(usual.options.latency.value().seconds) {}

  Choice run() {
    const Trial first(usual_, chooser_);
    usual_seconds_ = fastest_ = first.image_seconds(latency_);
    usual_side_ = first.input().height;
    if (!first.can_be_scored() || !chooser_.may_read_again) {
      print_choice(usual_, first, usual_seconds_, std::nullopt);
      if (usual_seconds_ <= latency_) return usual_;
      throw none_fits();
    }
    may_resize_ = may_change(usual_, Key::image_size) && first.input().width == usual_side_;
    const bool may_cut = usual_.options.backbone == "dinov2" && may_change(usual_, Key::blocks);
    const bool may_swap = may_change(usual_, Key::weights) && may_cut;
    const int64_t side = try_largest_input(Json::object(), 1);
    if (may_swap && kCostOfLargerBackbone * usual_seconds_ < 2 * latency_)
      try_largest_input({{key_of(Key::weights), kLargerBackbone}}, kCostOfLargerBackbone);
    // Once a network fits at the usual size, a smaller one has nothing to offer.
    for (int64_t quarters = 3, fitted = side; may_cut && quarters > 0 && fitted < usual_side_; --quarters) {
      const int64_t blocks = std::max<int64_t>(1, usual_.options.blocks * quarters / 4);
      fitted = try_largest_input({{key_of(Key::blocks), blocks}}, static_cast<double>(quarters) / 4);
    }
    if (may_swap && side < usual_side_) try_largest_input({{key_of(Key::weights), kSmallBackbone}}, 0);
    if (!best_) throw none_fits();
    return *best_;
  }

 private:
  Error none_fits() const {
    return Error("no model predicts an image in {} on this machine; the fastest that was tried takes {:.3g} ms",
                 usual_.options.latency.value().text, 1e3 * fastest_);
  }

  // `cost` is about that of the network at the usual size, relative to the usual one. Returns the side, or 0.
  int64_t try_largest_input(Json changes, double cost) {
    // Only near the limit is a model worth building to be timed.
    constexpr double kMostMisjudged = 1.4;
    for (const int64_t side : may_resize_ ? std::span<const int64_t>(kSides) : std::span(&usual_side_, 1)) {
      if (side > usual_side_ && (cost < 1 || !has_pixels_for(*usual_.start.dataset, side))) continue;
      const bool is_last = !may_resize_ || side == kSides.back();
      if (!is_last && cost * cost_of_side(side, usual_side_) * usual_seconds_ > kMostMisjudged * latency_) continue;
      if (may_resize_) changes[key_of(Key::image_size)] = std::to_string(side);
      const std::optional<Choice> to_time = changed(usual_, changes, false, chooser_);
      if (!to_time) return 0;
      const Trial timed(*to_time, chooser_);
      const double seconds = timed.image_seconds(latency_);
      fastest_ = std::min(fastest_, seconds);
      if (seconds > latency_ && is_last) print_choice(*to_time, timed, seconds, std::nullopt);
      if (seconds > latency_) continue;
      const Choice choice = changed(usual_, changes, side != usual_side_, chooser_).value();
      const HeldOutScore score = Trial(choice, chooser_).score();
      print_choice(choice, timed, seconds, score);
      if (score.loss < least_loss_) std::tie(best_, least_loss_) = std::pair(choice, score.loss);
      return side;
    }
    return 0;
  }

  const Choice& usual_;
  const Chooser& chooser_;
  double latency_;
  double usual_seconds_ = 0;
  int64_t usual_side_ = 0;
  bool may_resize_ = false;
  double fastest_ = 0;
  std::optional<Choice> best_;
  double least_loss_ = INFINITY;
};

class TimeSearch {
 public:
  TimeSearch(const Choice& usual, const Chooser& chooser) : usual_(usual), chooser_(chooser), best_(usual) {}

  Choice run() {
    // Less would not pay for a second choice.
    constexpr double kLeastSeconds = 5;
    if (seconds_left() < kLeastSeconds) return usual_;
    Trial first(usual_, chooser_);
    if (!first.can_be_scored()) return usual_;
    backbone_seconds_ = first.image_seconds(0) * static_cast<double>(first.images());
    if (seconds_left() < 3 * backbone_seconds_) return usual_;
    const Stopwatch scoring;
    best_score_ = first.score();
    // The features may have been in the cache, so this is not simply the time less theirs.
    head_seconds_ =
        std::max(scoring.seconds() - backbone_seconds_, std::min(scoring.seconds(), 0.4 * backbone_seconds_));
    print_choice(usual_, first, std::nullopt, best_score_);

    const bool may_slow_down = chooser_.may_read_again && !usual_.options.latency;
    if (may_slow_down && may_change(usual_, Key::weights))
      consider({{key_of(Key::weights), kLargerBackbone}}, kCostOfLargerBackbone, 1);
    int64_t side = first.input().height;
    const bool may_resize = may_slow_down && may_change(usual_, Key::image_size) && first.input().width == side;
    for (const int64_t larger : {kSides[1], kSides[0]}) {
      if (!may_resize || larger <= side || !has_pixels_for(*usual_.start.dataset, larger)) continue;
      if (!consider({{key_of(Key::image_size), std::to_string(larger)}}, cost_of_side(larger, side), 1)) break;
      side = larger;
    }
    if (!may_change(usual_, Key::views) || usual_.options.augment == config::Augment::kNone) return best_;
    for (const int64_t views : {8, 4, 2}) {
      if (!fits(1, views)) continue;
      // Mirror images teach more than shifts, unless left and right matter, as they do in time.
      Json changes{{key_of(Key::views), views}};
      if (may_change(usual_, Key::augment) && !first.input().takes_signals()) changes[key_of(Key::augment)] = "flip";
      consider(changes, 1, views);
      break;
    }
    return best_;
  }

 private:
  double seconds_left() const {
    return chooser_.ranks.from_leader(0.9 * usual_.options.time.value().seconds - chooser_.since_start.seconds());
  }

  // The head is fitted for the trial, and then again with the run's own steps. Its solves grow faster than its images.
  bool fits(double cost, int64_t views) const {
    const auto more = static_cast<double>(views);
    return chooser_.ranks.from_leader(cost * more * backbone_seconds_ + 3 * std::pow(more, 1.5) * head_seconds_) <
           seconds_left();
  }

  // `cost` is that of a pass of its backbone, relative to the best one's. Returns whether it is now the best.
  bool consider(const Json& changes, double cost, int64_t views) {
    if (!fits(cost, views)) return false;
    const std::optional<Choice> choice = changed(best_, changes, changes.contains(key_of(Key::image_size)), chooser_);
    if (!choice) return false;
    Trial trial(*choice, chooser_);
    const HeldOutScore score = trial.score();
    print_choice(*choice, trial, std::nullopt, score);
    if (score.loss >= best_score_.loss || score.accuracy < best_score_.accuracy) return false;
    std::tie(best_, best_score_) = std::pair(*choice, score);
    backbone_seconds_ *= cost;
    return true;
  }

  const Choice& usual_;
  const Chooser& chooser_;
  Choice best_;
  HeldOutScore best_score_{};
  double backbone_seconds_ = 0;  // For one view of all images, with the best choice.
  double head_seconds_ = 0;
};

}  // namespace

Choice Chooser::within_latency(const Choice& usual) const { return LatencySearch(usual, *this).run(); }

Choice Chooser::within_time(const Choice& usual) const { return TimeSearch(usual, *this).run(); }

}  // namespace flashcaps::train
